{{/* What the pods of lambdag, the standby and the uninstall hook have in common. */}}

{{/* Takes the root and the component. */}}
{{- define "lambda-g/podLabels" -}}
{{- $own := set (include "lambda-g/labels" (first .) | fromYaml) "app.kubernetes.io/component" (last .) -}}
{{ merge $own (default dict (first .).Values.podLabels) | toYaml }}
{{- end }}

{{/*
Takes the defaults and the user's keys. The defaults are not in values.yaml, where `--reuse-values`
from an earlier chart would not find them.
*/}}
{{- define "lambda-g/securityContext" -}}
{{- $context := first . -}}
{{- range $key, $value := last . }}
{{- $context = ternary (omit $context $key) (set $context $key $value) (kindIs "invalid" $value) }}
{{- end -}}
securityContext:
  {{- toYaml $context | nindent 2 }}
{{- end }}

{{- define "lambda-g/podSettings" -}}
{{- $security := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") -}}
{{- /* kube-scheduler's image would run as root. */ -}}
{{- if not .Values.clusterAssignsUid }}
{{- $security = merge $security (dict "runAsUser" 65532 "runAsGroup" 65532) }}
{{- end -}}
priorityClassName: {{ default (include "lambda-g/name" .) .Values.priorityClass.existing | quote }}
enableServiceLinks: false
{{ include "lambda-g/securityContext" (list $security .Values.podSecurityContext) }}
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
{{- $security := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) -}}
{{ include "lambda-g/securityContext" (list $security .Values.securityContext) }}
{{- end }}
