{{- if .Values.crds.create }}
{{- $crd := .Files.Get "files/cdcpipeline.yaml" | fromYaml }}
{{- $keep := dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
{{ merge $crd $keep | toYaml }}
{{- end }}
