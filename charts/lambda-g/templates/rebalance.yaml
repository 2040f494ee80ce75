{{- /* These stay in standby-only mode, so that a leader that is stopping can lift its taints. */}}
{{- if include "lambda-g/rebalances" . }}
{{- $name := print (include "lambda-g/name" .) "-rebalance" }}
# The journal, which `lambdag apply` and the leader fill in. It is made here so that neither needs
# a right to any other ConfigMap.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "lambda-g/metadata" (list . "-rebalance" (dict "app.kubernetes.io/component" "journal")) | nindent 2 }}
---
# Bind it to whoever runs `lambdag apply`, too.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "lambda-g/metadata" (list . "-rebalance") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ quote $name }}]
    verbs: [get, list, patch, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "lambda-g/metadata" (list . "-rebalance") | nindent 2 }}
{{ include "lambda-g/grant" (list . "" "Role" $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "lambda-g/clusterMetadata" (list . "-rebalance") | nindent 2 }}
rules:
  {{- include "lambda-g/moveRules" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "lambda-g/clusterMetadata" (list . "-rebalance") | nindent 2 }}
{{ include "lambda-g/grant" (list . "" "ClusterRole" $name) }}
{{- end }}
