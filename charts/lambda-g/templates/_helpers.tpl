{{/* A parent chart's templates replace ours of the same name, and `helm create` names them CHART.name. */}}

{{- define "lambda-g/name" -}}
{{ .Values.config.schedulerName }}
{{- end }}

{{- define "lambda-g/isActive" -}}
{{ if eq .Values.mode "active" }}true{{ end }}
{{- end }}

{{- define "lambda-g/hasWebhook" -}}
{{ if and (include "lambda-g/isActive" .) .Values.webhook.enabled }}true{{ end }}
{{- end }}

{{/* Empty if holds are off. After `--reuse-values` from an earlier chart, the value is missing. */}}
{{- define "lambda-g/holdNamespace" -}}
{{- $holds := default dict .Values.holds -}}
{{- if dig "enabled" true $holds -}}
{{ default (print (include "lambda-g/name" .) "-holds") $holds.existingNamespace }}
{{- end -}}
{{- end }}

{{/* After `--reuse-values` from an earlier chart, the value is missing. */}}
{{- define "lambda-g/rebalances" -}}
{{ if (default dict .Values.rebalance).enabled }}true{{ end }}
{{- end }}

{{/* Whether config.gangs is given without the time after which pods are deleted. */}}
{{- define "lambda-g/omitsReleaseTime" -}}
{{- $gangs := .Values.config.gangs -}}
{{ if and (kindIs "map" $gangs) (not (hasKey (default dict $gangs) "releaseAfterSeconds")) }}true{{ end }}
{{- end }}

{{/* The values of the label lambdag.io/schedule that mean this release, as JSON. */}}
{{- define "lambda-g/optIns" -}}
{{ list (ternary "true" "" (eq .Values.webhook.isDefault true)) (include "lambda-g/name" .) | compact | toJson }}
{{- end }}

{{/*
The webhook knows lambdag's own pods by the first label, whatever their release.
The second is not app.kubernetes.io/instance, because Argo CD can overwrite that.
*/}}
{{- define "lambda-g/selector" -}}
app.kubernetes.io/name: lambda-g
lambdag.io/release: {{ include "lambda-g/name" . | quote }}
{{- end }}

{{- define "lambda-g/labels" -}}
{{ include "lambda-g/selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Of a namespaced object. Takes the root, the name's suffix, and optionally more labels. */}}
{{- define "lambda-g/metadata" -}}
{{- $root := first . -}}
{{- $labels := include "lambda-g/labels" $root | fromYaml -}}
{{- range slice . 2 }}{{ $labels = merge $labels (default dict .) }}{{ end -}}
name: {{ print (include "lambda-g/name" $root) (index . 1) | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- toYaml $labels | nindent 2 }}
{{- end }}

{{/* Of a cluster-wide object. Takes the root and the name's suffix. */}}
{{- define "lambda-g/clusterMetadata" -}}
name: {{ print (include "lambda-g/name" (first .)) (last .) | quote }}
labels:
  {{- include "lambda-g/labels" (first .) | nindent 2 }}
{{- end }}

{{/* The body of a binding. Takes the root, the account's suffix, and the role's kind and name. */}}
{{- define "lambda-g/grant" -}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 2 }}
  name: {{ index . 3 | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ print (include "lambda-g/name" (first .)) (index . 1) | quote }}
    namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{/* Takes an image's values and its default tag. */}}
{{- define "lambda-g/image" -}}
{{- $image := first . -}}
{{- $reference := list $image.repository (default (last .) $image.tag) | compact | join ":" -}}
image: {{ list $reference $image.digest | compact | join "@" | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* Picks the release's series, as its ServiceMonitor labels them. */}}
{{- define "lambda-g/series" -}}
namespace={{ .Release.Namespace | quote }}, job={{ include "lambda-g/name" . | quote }}
{{- end }}
