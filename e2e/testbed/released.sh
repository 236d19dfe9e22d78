#!/usr/bin/env bash
# Usage: released.sh
# Prints the path of the last release's `tailrace`, which it first builds from git history into $TESTBED_HOME.
#   RELEASED_BIN  a ready one, to be used instead; it must be a dev build, which has the fail points
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

COMMIT=98c3f31

build() { # DIR
  local root
  root=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
  git -C "$root" cat-file -e "$COMMIT^{commit}" || die "this clone lacks $COMMIT; run: git fetch --unshallow"
  mkdir -p "$1/source"
  git -C "$root" archive "$COMMIT" | tar -x -C "$1/source"
  (cd "$1/source" && cargo build --workspace --locked --bin tailrace --target-dir target)
  mv "$1/source/target/debug/tailrace" "$1/tailrace"
  rm -rf "$1/source"
}

(($# == 0)) || usage
if [[ ${RELEASED_BIN:-} ]]; then
  [[ -x $RELEASED_BIN ]] || die "RELEASED_BIN names no program: $RELEASED_BIN"
  realpath "$RELEASED_BIN"
else
  dir=$TESTBED_HOME/released-$COMMIT
  mkdir -p "$dir"
  exec 9>"$dir/lock"
  flock 9
  [[ -x $dir/tailrace ]] || build "$dir" >&2
  echo "$dir/tailrace"
fi
