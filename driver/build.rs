//! Packs the binary's relocations where the system can load them so. Unpacked they take 2 MiB,
//! which every supervisor and MCP server reads as it starts.

use std::env;
use std::process::Command;

/// The first glibc that knows `DT_RELR`.
const PACKING_SINCE: (u32, u32) = (2, 36);

fn main() {
    println!("cargo::rerun-if-changed=driver/build.rs");
    let target = env::var("TARGET").unwrap_or_default();
    let runs_here = env::var("HOST").is_ok_and(|host| host == target);
    if runs_here && target.ends_with("-linux-gnu") && glibc() >= Some(PACKING_SINCE) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc() -> Option<(u32, u32)> {
    let answer = Command::new("getconf").arg("GNU_LIBC_VERSION").output();
    let text = String::from_utf8(answer.ok()?.stdout).ok()?;
    let mut numbers = text.trim().strip_prefix("glibc ")?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
