# shellcheck shell=bash
# What the scripts that build share. Sourcing it moves to the checkout's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
tools=${JDEPLOY_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/jdeploy-dev}
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}
[[ $CARGO_TARGET_DIR == /* ]] || CARGO_TARGET_DIR=$PWD/$CARGO_TARGET_DIR

# fail WHAT HINT
fail() {
    printf 'error: %s\nhint: %s\n' "$1" "$2" >&2
    exit 1
}

# Puts Rust on PATH, and names whatever else a build lacks.
prepare_build() {
    local missing=()
    # `scripts/setup` puts a Rust here when rustup cannot get the aarch64 library.
    [[ ! -x $tools/rust/bin/cargo ]] || PATH=$tools/rust/bin:$PATH
    command -v cargo >/dev/null || PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
    cargo --version >/dev/null 2>&1 || fail "Rust is not installed" "install 1.94 or later from https://rustup.rs"

    # jdeploy compiles its own OpenSSL and libssh2.
    "${CC:-cc}" -E - <<<'#include <stdio.h>' >/dev/null 2>&1 || missing+=(gcc libc6-dev)
    command -v make >/dev/null || missing+=(make)
    perl -MFindBin -MIPC::Cmd -e '' 2>/dev/null || missing+=(perl)
    ((${#missing[@]} == 0)) || fail "the build needs system packages: ${missing[*]}" \
        "on Debian or Ubuntu, run \`sudo apt-get install ${missing[*]}\`"
}

# The end-to-end tests run the programs, which `cargo test` alone does not build.
build_for_tests() {
    prepare_build
    cargo build --locked --workspace --all-targets
}
