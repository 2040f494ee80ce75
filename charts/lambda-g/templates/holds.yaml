{{- /*
Whoever can create pods in a namespace can use its ServiceAccounts, so stand-ins have a namespace
with nothing else in it. Deleting it removes them all.
*/}}
{{- with $namespace := include "lambda-g/holdNamespace" . }}
{{- $name := print (include "lambda-g/name" $) "-holds" }}
{{- if not (default dict $.Values.holds).existingNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $namespace }}
  labels:
    {{- include "lambda-g/labels" $ | nindent 4 }}
    pod-security.kubernetes.io/enforce: restricted
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "lambda-g/clusterMetadata" (list $ "-holds") | nindent 2 }}
  namespace: {{ quote $namespace }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, patch]
  # A Job owns the stand-ins, so that they expire with it if lambdag dies.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, delete, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "lambda-g/clusterMetadata" (list $ "-holds") | nindent 2 }}
  namespace: {{ quote $namespace }}
{{ include "lambda-g/grant" (list $ "" "Role" $name) }}
{{- end }}
