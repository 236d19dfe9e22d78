# One image holds the operator and the worker. Build it from the Dockerfile and push it to your registry.
image:
  repository: tailrace
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
# For the operator's pods. Workers take theirs from the pipeline's spec.worker.imagePullSecrets.
imagePullSecrets: []

# One replica leads and the others stand by.
replicaCount: 2

# Empty: every namespace, with a ClusterRole. Otherwise the operator serves these alone, with a Role in each.
watchNamespaces: []

# How often each pipeline's Secrets, source and worker are read. Suspended ones: four times as long.
pollIntervalSeconds: 15
# The longest that a standby waits for a leader that died.
leaseDurationSeconds: 15
# How long a namespace's deletion waits for a slot that cannot be dropped, before the slot is left behind.
namespaceDeletionTimeoutSeconds: 300

log:
  # json or text, for the operator and the workers.
  format: json
  # The operator's filter, in RUST_LOG's syntax.
  level: info

worker:
  # For pipelines that set no spec.worker.resources.
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 1Gi}

crds:
  # The CRD upgrades with the chart and stays after an uninstall.
  create: true

rbac:
  # Adds pipelines to the built-in view, edit and admin roles.
  aggregate: true
  # With watchNamespaces: a ClusterRole over pipelines alone, without which deleting a namespace that holds one hangs.
  finishNamespaceDeletion: true

resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 256Mi}
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

podDisruptionBudget:
  enabled: false

networkPolicy:
  # Closes the operator's pods, and workers in watchNamespaces, to all but the operator and metricsFrom.
  enabled: false
  # NetworkPolicy peers that may scrape metrics.
  metricsFrom: []

monitoring:
  podMonitor:
    enabled: false
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
    lagSeconds: 600
  grafanaDashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
