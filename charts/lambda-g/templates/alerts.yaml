{{- if and (include "lambda-g/isActive" .) .Values.alerts.enabled }}
{{- $name := include "lambda-g/name" . }}
{{- $series := include "lambda-g/series" . }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "lambda-g/metadata" (list . "" .Values.alerts.labels) | nindent 2 }}
spec:
  groups:
    - name: {{ quote $name }}
      rules:
        {{- range .Files.Get "monitoring/alerts.yaml" | fromYamlArray }}
        {{- if or $.Values.standby.enabled (not .needsStandby) }}
        - alert: {{ .alert }}
          expr: {{ .expr | replace "RELEASE" $series | quote }}
          for: {{ .for }}
          labels:
            severity: {{ .severity }}
            scheduler: {{ quote $name }}
          annotations:
            summary: {{ quote .summary }}
        {{- end }}
        {{- end }}
{{- end }}
