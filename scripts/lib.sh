# Sourced by the other scripts: where things are, and how to speak to the user.
# shellcheck shell=bash

repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=$(realpath -m "${CARGO_TARGET_DIR:-$repo/target}")
export WARPWATCH_TOOLS=${WARPWATCH_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/warpwatch-dev}

say() { printf '%s\n' "$*" >&2; }

die() {
    say "error: $*"
    exit 1
}

has() { command -v "$1" >/dev/null; }

in_ci() { [[ ${CI:-} == true ]]; }

# Prints the comment that opens the calling script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "$0"; }

# Succeeds when this user is not root but can become root. May ask for a password.
can_sudo() { ((EUID != 0)) && has sudo && { sudo -n true 2>/dev/null || sudo -v; }; }

require_rust_and_node() {
    has cargo || die "cargo is not on PATH; install Rust 1.95 or later with rustup"
    has npm || die "npm is not on PATH; install Node.js 20 or later"
}

# Builds the release binary as the calling user, and prints its path.
build_release() {
    require_rust_and_node
    "$repo/scripts/install" compiler >&2 || exit
    say "Building warpwatch. The first build takes several minutes."
    (cd "$repo" && cargo build --release --locked --package warpwatch >&2) || exit
    echo "$target/release/warpwatch"
}
