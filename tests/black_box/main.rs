//! Black-box tests of the `driver` binary.

mod sandbox;
