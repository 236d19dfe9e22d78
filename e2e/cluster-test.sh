#!/usr/bin/env bash
# Runs tests/cluster on a real Kubernetes; arguments go to pytest. Needs root.
set -euo pipefail
# shellcheck disable=SC2016
exec "$(dirname "$0")/with-cluster.sh" bash -euc '
  python -m harness.cluster
  # Status 5: the arguments selected nothing in this half.
  python -m pytest tests/cluster -m "not disruptive" --numprocesses "${JOBS:-4}" --dist worksteal "$@" || (($? == 5))
  python -m pytest tests/cluster -m disruptive "$@" || (($? == 5 && $# > 0))' - "$@"
