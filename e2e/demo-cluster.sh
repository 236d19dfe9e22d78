#!/usr/bin/env bash
# Runs examples/orders-to-iceberg.yaml on a throw-away Kubernetes, into S3. Needs root.
set -euo pipefail
echo "Starting a one-node Kubernetes, PostgreSQL and S3..."
exec "$(dirname "$0")/with-cluster.sh" python demo_cluster.py
