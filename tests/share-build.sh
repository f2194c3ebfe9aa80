# shellcheck shell=bash
# Sourced at the project's root, with a folder. Cargo then reuses what the tests' own build has
# compiled, with all features, and puts only the finished programs in that folder.

# A test inherits these from cargo, and some build scripts start afresh when they change.
unset "${!CARGO_PKG_@}" "${!CARGO_MANIFEST_@}"
CARGO_BUILD_BUILD_DIR=$(cargo metadata --no-deps --format-version 1 |
    python3 -c 'import json, sys; print(json.load(sys.stdin)["build_directory"])')
export CARGO_BUILD_BUILD_DIR CARGO_TARGET_DIR=$1/target
