{{- if .Values.monitoring.grafanaDashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tailrace.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.grafanaDashboard.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
data:
  tailrace.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
