{{- /* The API server applies it by itself, so gangs become strict even while lambdag is down. */}}
{{- $version := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
{{- if $.Capabilities.APIVersions.Has (print . "/MutatingAdmissionPolicy") }}
{{- $version = . }}
{{- end }}
{{- end }}
{{- if and $version (include "lambda-g/isActive" .) }}
{{- $name := include "lambda-g/name" . }}
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  {{- include "lambda-g/clusterMetadata" (list . "-strict") | nindent 2 }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
  matchConditions:
    {{- include "lambda-g/gangConditions" . | nindent 4 }}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: '[JSONPatch{op: "replace", path: "/spec/schedulerName", value: "{{ $name }}-strict"}]'
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{- include "lambda-g/clusterMetadata" (list . "-strict") | nindent 2 }}
spec:
  policyName: {{ $name }}-strict
{{- end }}
