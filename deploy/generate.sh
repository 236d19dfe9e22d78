#!/usr/bin/env bash
# Writes install.yaml from the chart. With --check, fails if it is stale instead. Needs helm.
set -euo pipefail
cd "$(dirname "$0")"

render() {
  cat <<YAML
# Generated from charts/tailrace by deploy/generate.sh.
apiVersion: v1
kind: Namespace
metadata:
  name: tailrace-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
YAML
  helm template tailrace ../charts/tailrace --namespace tailrace-system --kube-version 1.33.0
}

rendered=$(render)
if [[ ${1:-} != --check ]]; then
  echo "$rendered" >install.yaml
elif [[ $rendered != "$(<install.yaml)" ]]; then
  echo "deploy/install.yaml is stale; run: make install-yaml" >&2
  exit 1
fi
