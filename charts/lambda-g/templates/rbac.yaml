{{- /* These stay in standby-only mode, so that replicas that are stopping can finish their writes. */}}
{{- $name := include "lambda-g/name" . }}
{{- $makesCertificates := and .Values.webhook.enabled (not .Values.webhook.certManager.enabled) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "lambda-g/metadata" (list . "") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "lambda-g/clusterMetadata" (list . "") | nindent 2 }}
rules:
  {{- include "lambda-g/rules" . | nindent 2 }}
  # The owners of PodGroups, to learn which scheduler their pods will name.
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [get]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, tfjobs, mpijobs, xgboostjobs, paddlejobs, jaxjobs]
    verbs: [get]
  {{- if $makesCertificates }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ print $name "-webhook" | quote }}]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "lambda-g/clusterMetadata" (list . "") | nindent 2 }}
{{ include "lambda-g/grant" (list . "" "ClusterRole" $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "lambda-g/metadata" (list . "-lease") | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name | quote }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "lambda-g/metadata" (list . "-lease") | nindent 2 }}
{{ include "lambda-g/grant" (list . "" "Role" (print $name "-lease")) }}
{{- if $makesCertificates }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "lambda-g/metadata" (list . "-webhook") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ print $name "-webhook" | quote }}]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "lambda-g/metadata" (list . "-webhook") | nindent 2 }}
{{ include "lambda-g/grant" (list . "" "Role" (print $name "-webhook")) }}
{{- end }}
