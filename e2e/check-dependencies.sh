#!/usr/bin/env bash
# Fails if the build would hold a second arrow, whose types do not mix with the first's, or aws-lc beside ring.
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
