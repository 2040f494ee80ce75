{{/* What the pods of lambdag and of the standby have in common. */}}

{{/* Takes the root and the component. */}}
{{- define "lambda-g/podLabels" -}}
{{- $own := set (include "lambda-g/labels" (first .) | fromYaml) "app.kubernetes.io/component" (last .) -}}
{{ merge $own (default dict (first .).Values.podLabels) | toYaml }}
{{- end }}

{{- define "lambda-g/podSettings" -}}
priorityClassName: {{ default (include "lambda-g/name" .) .Values.priorityClass.existing | quote }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.Values $key }}
{{ $key }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- if not .Values.affinity }}
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      {{- range $key, $weight := dict "kubernetes.io/hostname" 100 "topology.kubernetes.io/zone" 50 }}
      - weight: {{ $weight }}
        podAffinityTerm:
          topologyKey: {{ $key }}
          labelSelector:
            matchLabels:
              {{- include "lambda-g/selector" $ | nindent 14 }}
      {{- end }}
{{- end }}
{{- end }}

{{- define "lambda-g/containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}
