#!/bin/sh
# Installs a release of the driver, with its manual page and completions, once its checksum is right.
set -eu

# packaging/build fills this in for a published release.
repository=

usage() {
    cat <<'END'
Usage: install.sh [--repository URL] [--release TAG] [--prefix FOLDER]

  --repository URL   The driver's repository, which has the releases
  --release TAG      Such as v0.1.0 [default: the latest]
  --prefix FOLDER    Where bin/ and share/ go [default: ~/.local]
END
}

fail() {
    printf 'install.sh: %s\n' "$1" >&2
    exit 1
}

has() { command -v "$1" >/dev/null; }

find_target() {
    case $(uname -m) in
        x86_64 | amd64) processor=x86_64 ;;
        aarch64 | arm64) processor=aarch64 ;;
        *) fail "there is no build for $(uname -m); build from source with cargo" ;;
    esac
    case $(uname -s) in
        Linux) target=$processor-unknown-linux-gnu ;;
        Darwin)
            # A shell under Rosetta says x86_64.
            [ "$(sysctl -n hw.optional.arm64 2>/dev/null)" != 1 ] || processor=aarch64
            target=$processor-apple-darwin
            ;;
        *) fail "there is no build for $(uname -s); on Windows, run this in WSL" ;;
    esac
}

download() {
    curl --fail --silent --show-error --location --proto-redir =https --retry 2 --connect-timeout 30 \
        --output "$scratch/$1" "$files/$1" ||
        fail "cannot download $files/$1; check --repository and --release"
}

sha256() {
    if has sha256sum; then sha256sum; else shasum -a 256; fi <"$1" | cut -d ' ' -f 1
}

# Each file is renamed into place, so a driver that is running keeps its own.
copy_files() {
    (cd "$1" && find . -type f) | while IFS= read -r file; do
        mkdir -p "$prefix/${file%/*}" && cp "$1/$file" "$prefix/$file.new" &&
            mv -f "$prefix/$file.new" "$prefix/$file" || exit 1
    done
}

# All of the work is in here, so that a download of this script that is cut short does nothing.
main() {
    release='' prefix=''
    while [ $# -gt 0 ]; do
        case $1 in
            -h | --help) usage && return ;;
            --repository) repository=${2:-} ;;
            --release) release=${2:-} ;;
            --prefix) prefix=${2:-} ;;
            *) usage >&2 && fail "unknown option $1" ;;
        esac
        [ -n "${2:-}" ] || fail "$1 needs a value"
        shift 2
    done
    prefix=${prefix:-$HOME/.local}
    repository=${repository%/}
    repository=${repository%.git}
    case $repository in
        '') fail "name the driver's repository with --repository URL" ;;
        https://*) ;;
        *)
            # Over plain HTTP, whoever can change the archive can change its checksum too.
            printf '%s\n' "$repository" | grep -Eq '^http://(127\.0\.0\.1|localhost)(:[0-9]+)?(/|$)' ||
                fail "$repository does not start with https://"
            ;;
    esac
    case $release in
        '') files=$repository/releases/latest/download ;;
        *) files=$repository/releases/download/v${release#v} ;;
    esac
    has curl || fail "curl is missing; install it"
    has sha256sum || has shasum || fail "sha256sum is missing; install coreutils"
    find_target
    name=shiftwork-driver-$target

    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch" "$prefix/bin/driver.new"' EXIT
    trap 'exit 1' HUP INT TERM
    download SHA256SUMS
    expected=$(awk -v file="$name.tar.gz" '$2 == file { print $1 }' "$scratch/SHA256SUMS")
    [ -n "$expected" ] || fail "this release has no build for $target; build from source with cargo"
    download "$name.tar.gz"
    [ "$(sha256 "$scratch/$name.tar.gz")" = "$expected" ] ||
        fail "$name.tar.gz does not have the checksum in SHA256SUMS, so nothing was installed; try again"
    tar -xzf "$scratch/$name.tar.gz" -C "$scratch"

    # It is tried in its own folder, since the temporary one may not allow programs.
    { mkdir -p "$prefix/bin" && cp "$scratch/$name/bin/driver" "$prefix/bin/driver.new"; } ||
        fail "cannot write in $prefix; choose another folder with --prefix"
    version=$("$prefix/bin/driver.new" --version) ||
        fail "the build does not run here, so nothing was installed; on Linux it needs glibc 2.28"
    copy_files "$scratch/$name" || fail "cannot write in $prefix; choose another folder with --prefix"
    printf 'Installed %s as %s/bin/driver\n' "$version" "$prefix"
    case :$PATH: in
        *":$prefix/bin:"*) ;;
        *) printf 'Add %s/bin to your PATH.\n' "$prefix" ;;
    esac
}

main "$@"
