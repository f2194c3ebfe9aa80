//! The system's table of live processes. Zombies count as gone.

use super::Identity;

pub(super) struct ProcessEntry {
    pub identity: Identity,
    pub parent: u32,
}

pub(super) use system::{has_variable, row, rows};

#[cfg(target_os = "linux")]
mod system {
    use std::fs;

    use super::{Identity, ProcessEntry};

    pub fn row(pid: u32) -> Option<ProcessEntry> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The program's name stands in brackets, and may hold any byte.
        let after_name = memchr::memrchr(b')', &stat)? + 1;
        let mut fields = str::from_utf8(&stat[after_name..]).ok()?.split_whitespace();
        if matches!(fields.next()?, "Z" | "X") {
            return None;
        }
        let parent = fields.next()?.parse().ok()?;
        let started = fields.nth(17)?.parse().ok()?;
        Some(ProcessEntry {
            identity: Identity { pid, started },
            parent,
        })
    }

    pub fn rows() -> Vec<ProcessEntry> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries
            .filter_map(|entry| row(entry.file_name().to_str()?.parse().ok()?))
            .collect()
    }

    pub fn has_variable(pid: u32, entry: &str) -> bool {
        fs::read(format!("/proc/{pid}/environ")).is_ok_and(|all| {
            all.split(|byte| *byte == 0)
                .any(|one| one == entry.as_bytes())
        })
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::process::Command;

    use super::{Identity, ProcessEntry};

    const COLUMNS: &str = "pid=,ppid=,stat=,lstart=";

    fn ps(args: &[&str]) -> String {
        let output = Command::new("/bin/ps")
            .args(args)
            .env("LC_ALL", "C")
            .env("TZ", "UTC")
            .output();
        output
            .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
            .unwrap_or_default()
    }

    fn parse(line: &str) -> Option<ProcessEntry> {
        let mut fields = line.split_whitespace();
        let pid = fields.next()?.parse().ok()?;
        let parent = fields.next()?.parse().ok()?;
        if fields.next()?.starts_with('Z') {
            return None;
        }
        let start = fields.collect::<Vec<_>>().join(" ");
        let start = jiff::civil::DateTime::strptime("%a %b %d %H:%M:%S %Y", start).ok()?;
        let seconds = start
            .to_zoned_datetime(jiff::tz::TimeZone::UTC)
            .ok()?
            .timestamp()
            .as_second();
        Some(ProcessEntry {
            identity: Identity {
                pid,
                started: seconds.try_into().ok()?,
            },
            parent,
        })
    }

    pub fn row(pid: u32) -> Option<ProcessEntry> {
        parse(&ps(&["-o", COLUMNS, "-p", &pid.to_string()]))
    }

    pub fn rows() -> Vec<ProcessEntry> {
        let listing = ps(&["-axo", COLUMNS]);
        // The listing holds `ps` itself, which would pass for a descendant that never ends.
        let is_gone =
            |row: &ProcessEntry| row.parent == std::process::id() && !row.identity.is_alive();
        listing
            .lines()
            .filter_map(parse)
            .filter(|row| !is_gone(row))
            .collect()
    }

    pub fn has_variable(pid: u32, entry: &str) -> bool {
        ps(&["-Eww", "-o", "command=", "-p", &pid.to_string()])
            .split_whitespace()
            .any(|word| word == entry)
    }
}
