{{- $name := include "lambda-g/name" . }}
{{- if has $name (list "default-scheduler" "kube-scheduler" "kube-controller-manager" "cloud-controller-manager") }}
{{- fail (printf "config.schedulerName: %s belongs to Kubernetes" $name) }}
{{- end }}
{{- if regexMatch "-(strict|standby|webhook|dashboard|lease)$" $name }}
{{- fail (printf "config.schedulerName: %s ends like a name that another release would use" $name) }}
{{- end }}
{{- range .Values.config.extraSchedulerNames }}
{{- if has . (list "default-scheduler" $name (print $name "-strict")) }}
{{- fail (printf "config.extraSchedulerNames: %s already has a scheduler" .) }}
{{- end }}
{{- end }}
{{- if not (or (include "lambda-g/isActive" .) .Values.standby.enabled) }}
{{- fail "mode: standby-only needs standby.enabled, or nothing would place the pods" }}
{{- end }}
{{- if and (include "lambda-g/isActive" .) .Values.standby.takesStrictPods }}
{{- fail "standby.takesStrictPods would split gangs during an outage; it needs mode: standby-only" }}
{{- end }}
{{- if and .Values.alerts.enabled (not .Values.serviceMonitor.enabled) }}
{{- fail "alerts.enabled needs serviceMonitor.enabled: the rules read the series that it labels" }}
{{- end }}
{{- if has (include "lambda-g/holdNamespace" .) (list "kube-system" .Release.Namespace) }}
{{- fail (printf "holds: %s has privileged accounts, which the right to create pods would hand over; name an empty namespace in holds.existingNamespace" (include "lambda-g/holdNamespace" .)) }}
{{- end }}
{{- if and (default dict .Values.config.rebalance).automatic (not (include "lambda-g/rebalances" .)) }}
{{- fail "config.rebalance.automatic needs rebalance.enabled, which grants the right to evict pods" }}
{{- end }}
{{- if eq (toString .Values.enabled) "false" }}
{{- fail "enabled: false works only as the condition of a parent chart's dependency; to switch lambdag off, set mode: standby-only" }}
{{- end }}
{{- /*
A null that was dropped looks like a key that was left out, whose default deletes pods. So the key must
be stated where a null is likely gone: in an empty map, in a subchart, and in an upgrade of a config
that states it.
*/}}
{{- if include "lambda-g/omitsReleaseTime" . }}
{{- $running := lookup "v1" "ConfigMap" .Release.Namespace $name | dig "data" "config.yaml" "" | fromYaml }}
{{- if or (not .Values.config.gangs) (not .Chart.IsRoot) (hasKey (default dict $running.gangs) "releaseAfterSeconds") }}
{{- fail "config.gangs.releaseAfterSeconds: state it, as 120 (the default, which deletes pods) or never. A null under config.gangs may have been dropped on its way here, so write never in place of each" }}
{{- end }}
{{- end }}
