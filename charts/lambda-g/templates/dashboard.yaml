{{- if .Values.dashboard.enabled }}
{{- $name := include "lambda-g/name" . }}
{{- $source := dict "type" "prometheus" "uid" "${source}" }}
{{- $panels := list }}
{{- range $index, $panel := .Files.Get "monitoring/panels.yaml" | fromYamlArray }}
  {{- $targets := list }}
  {{- range $legend, $query := $panel.queries }}
    {{- $expr := replace "RELEASE" (include "lambda-g/series" $) $query }}
    {{- $targets = append $targets (dict "refId" (print "Q" (len $targets)) "legendFormat" $legend "expr" $expr) }}
  {{- end }}
  {{- $panels = append $panels (dict
    "id" (add1 $index)
    "type" "timeseries"
    "title" $panel.title
    "datasource" $source
    "gridPos" (dict "w" 8 "h" 8 "x" (mul 8 (mod $index 3)) "y" (mul 8 (div $index 3)))
    "fieldConfig" (dict "defaults" (dict "unit" $panel.unit "min" 0))
    "targets" $targets) }}
{{- end }}
{{- $choice := dict "name" "source" "label" "Data source" "type" "datasource" "query" "prometheus" }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "lambda-g/metadata" (list . "-dashboard" .Values.dashboard.labels) | nindent 2 }}
data:
  {{ $name }}.json: |
    {{- dict
      "uid" $name
      "title" (print "lambdag: " $name)
      "schemaVersion" 39
      "refresh" "30s"
      "time" (dict "from" "now-3h" "to" "now")
      "templating" (dict "list" (list $choice))
      "panels" $panels | toPrettyJson | nindent 4 }}
{{- end }}
