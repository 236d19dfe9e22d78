# Installs the operator and then the pipelines, from a repository that has charts/ and deploy/ as this one does.
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: tailrace
  namespace: flux-system
spec:
  interval: 1h
  releaseName: tailrace
  targetNamespace: tailrace-system
  install: {createNamespace: true}
  chart:
    spec:
      chart: ./charts/tailrace
      reconcileStrategy: Revision
      sourceRef: {kind: GitRepository, name: flux-system}
  values:
    image: {repository: registry.example.com/tailrace}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: pipelines
  namespace: flux-system
spec:
  interval: 10m
  # The first try fails if the chart has not installed the CRD yet.
  retryInterval: 30s
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./deploy/kustomize/production
  prune: true
  # Flux reads Ready, Reconciling and Stalled by itself. The timeout has to cover the initial copy.
  wait: true
  timeout: 1h
