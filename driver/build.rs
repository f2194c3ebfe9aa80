//! Names the commit for `driver --version`, and packs the binary's relocations.

use std::env;
use std::path::Path;
use std::process::Command;

/// The first glibc that knows `DT_RELR`.
const PACKING_SINCE: (u32, u32) = (2, 36);

fn main() {
    println!("cargo::rerun-if-changed=driver/build.rs");
    let version = env::var("CARGO_PKG_VERSION").unwrap_or_default();
    match commit().as_deref().and_then(|id| id.get(..10)) {
        Some(commit) => println!("cargo::rustc-env=DRIVER_VERSION={version} ({commit})"),
        None => println!("cargo::rustc-env=DRIVER_VERSION={version}"),
    }
    // Unpacked they take 2 MiB, which every supervisor and MCP server reads as it starts.
    if can_pack_relocations() {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn commit() -> Option<String> {
    // For a build that has no repository, as in the Dockerfile.
    println!("cargo::rerun-if-env-changed=DRIVER_BUILD_COMMIT");
    let given = env::var("DRIVER_BUILD_COMMIT").ok();
    given
        .filter(|id| !id.is_empty())
        .or_else(packaged_commit)
        .or_else(checked_out_commit)
}

/// `cargo package` records the commit in the crate.
fn packaged_commit() -> Option<String> {
    let record = std::fs::read_to_string(".cargo_vcs_info.json").ok()?;
    let (_, after) = record.split_once("\"sha1\"")?;
    after.split('"').nth(1).map(str::to_owned)
}

fn checked_out_commit() -> Option<String> {
    // Sources that were unpacked inside another repository must not take its commit.
    if !Path::new(".git").exists() {
        return None;
    }
    // HEAD's log grows with every commit and checkout, however the refs are stored. Cargo would
    // run this script at every build if it were told of a file that is missing.
    for name in ["HEAD", "logs/HEAD", "reftable"] {
        let path = output("git", &["rev-parse", "--git-path", name])?;
        if Path::new(&path).exists() {
            println!("cargo::rerun-if-changed={path}");
        }
    }
    output("git", &["rev-parse", "HEAD"])
}

/// Only if the binary is linked against this machine's glibc. Another linker, such as the one of
/// `packaging/build`, may be aiming at an older one.
fn can_pack_relocations() -> bool {
    let target = env::var("TARGET").unwrap_or_default();
    target.ends_with("-linux-gnu")
        && env::var("HOST").is_ok_and(|host| host == target)
        && env::var_os("RUSTC_LINKER").is_none()
        && glibc() >= Some(PACKING_SINCE)
}

fn glibc() -> Option<(u32, u32)> {
    let text = output("getconf", &["GNU_LIBC_VERSION"])?;
    let mut numbers = text.strip_prefix("glibc ")?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

fn output(program: &str, args: &[&str]) -> Option<String> {
    let answer = Command::new(program).args(args).output().ok()?;
    let text = String::from_utf8(answer.stdout).ok()?;
    answer.status.success().then(|| text.trim().to_owned())
}
