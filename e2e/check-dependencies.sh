#!/usr/bin/env bash
# Fails if the build would hold a second arrow, whose types do not mix with the first's, or aws-lc beside ring, or if a
# release would have the fail points.
set -euo pipefail

crates=$(cargo tree --workspace --locked --prefix none --format '{p}' | cut -d' ' -f1,2 | sort -u)
arrows=$(grep '^arrow-array ' <<<"$crates")
if [[ $arrows == *$'\n'* ]]; then
  echo "There is more than one arrow; see: cargo tree --workspace --duplicates"$'\n'"$arrows" >&2
  exit 1
fi
if grep '^aws-lc' <<<"$crates" >&2; then
  echo "A default feature brought in aws-lc; see: cargo tree --workspace --invert aws-lc-sys" >&2
  exit 1
fi

has_fail() { # CARGO_TREE_ARGUMENT...
  local linked
  linked=$(cargo tree --locked --edges normal --prefix none --format '{p}' "$@") || exit
  grep -q '^fail ' <<<"$linked"
}
# The default members are what a release builds, and the one package is what `cargo install` does.
if has_fail || has_fail --package tailrace; then
  echo "A release would link the fail points; see: cargo tree --invert fail --edges features" >&2
  exit 1
fi
if ! has_fail --workspace; then
  echo "The tests' build has no fail points; see e2e/failpoints" >&2
  exit 1
fi
