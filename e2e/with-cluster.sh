#!/usr/bin/env bash
# Usage: with-cluster.sh CMD...
# Runs CMD in e2e/, inside a cluster that has PostgreSQL, S3 and the image tailrace:dev. Needs root.
# A cluster that was already up stays up.
#   TAILRACE_BUILD  the folder with the programs (target/debug)
set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source-path=SCRIPTDIR
source testbed/lib.sh
(($#)) || usage
BUILD=$(realpath "${TAILRACE_BUILD:-../target/debug}")

testbed/cluster.sh exec true 2>/dev/null || trap 'testbed/cluster.sh down' EXIT
testbed/cluster.sh up
testbed/cluster.sh image tailrace:dev "$BUILD/tailrace" "$BUILD/tailrace-operator"
# shellcheck disable=SC2016
TAILRACE_BIN=$BUILD/tailrace testbed/cluster.sh exec bash -euc '
  testbed/services.sh up postgres s3
  eval "$(testbed/services.sh env postgres s3)"
  PATH=${TESTBED_PYTHON%/*}:${TAILRACE_BIN%/*}:$PATH exec "$@"' - "$@"
