{{- define "tailrace.name" -}}
{{- $prefix := contains "tailrace" .Release.Name | ternary .Release.Name (printf "%s-tailrace" .Release.Name) -}}
{{ $prefix | trunc 44 | trimSuffix "-" }}-operator
{{- end }}

{{- define "tailrace.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "tailrace.selector" -}}
app.kubernetes.io/name: tailrace-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tailrace.labels" -}}
{{ include "tailrace.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* The name, namespace and labels of an object beside the operator. */}}
{{- define "tailrace.metadata" -}}
name: {{ include "tailrace.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tailrace.labels" . | nindent 2 }}
{{- end }}

{{- define "tailrace.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "tailrace.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* What the operator may do wherever there are pipelines. It cannot list or watch Secrets. */}}
{{- define "tailrace.rules" -}}
rules:
  - apiGroups: [tailrace.dev]
    resources: [cdcpipelines]
    verbs: [get, list, watch, patch]
  - apiGroups: [tailrace.dev]
    resources: [cdcpipelines/status]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [secrets, namespaces]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
{{- end }}
