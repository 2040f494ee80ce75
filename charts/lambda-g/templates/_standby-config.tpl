{{- define "lambda-g/standbyConfig" -}}
{{- $name := include "lambda-g/name" . -}}
{{- $milliseconds := mul .Values.leaseSeconds 1000 -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
# It lists the cluster when it takes over, so it starts from fresh state and is small until then.
delayCacheUntilActive: true
# An ousted standby stops within its deadline and one retry. lambdag waits out its whole duration.
leaderElection:
  leaderElect: true
  resourceLock: leases
  resourceNamespace: {{ .Release.Namespace | quote }}
  resourceName: {{ $name | quote }}
  leaseDuration: {{ div (mul $milliseconds 3) 4 }}ms
  renewDeadline: {{ div $milliseconds 2 }}ms
  retryPeriod: {{ min (div $milliseconds 20) 2000 }}ms
profiles:
  {{- range list $name (ternary (print $name "-strict") "" (eq .Values.standby.takesStrictPods true)) | compact }}
  - schedulerName: {{ quote . }}
    pluginConfig:
      - name: NodeAffinity
        args:
          addedAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
                - matchExpressions:
                    - {key: lambdag.io/scheduler, operator: In, values: [{{ quote $name }}]}
                {{- if eq $.Values.config.pool "shared" }}
                - matchExpressions:
                    - {key: lambdag.io/scheduler, operator: DoesNotExist}
                {{- end }}
  {{- end }}
{{- end }}
