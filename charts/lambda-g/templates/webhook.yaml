{{- if include "lambda-g/hasWebhook" . }}
{{- $name := include "lambda-g/name" . }}
{{- $certManager := .Values.webhook.certManager }}
{{- $optsIn := printf "{key: lambdag.io/schedule, operator: In, values: %s}" (include "lambda-g/optIns" .) }}
{{- /*
AKS would edit each namespaceSelector, and so conflict with the next server-side apply. It does that
to protect its own pods, which neither opt in nor name lambdag.
*/}}
{{- $annotations := merge dict (default dict .Values.webhook.annotations) (dict "admissions.enforcer/disabled" "true") }}
{{- if $certManager.enabled }}
{{- $annotations = set $annotations "cert-manager.io/inject-ca-from" (printf "%s/%s-webhook" .Release.Namespace $name) }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "lambda-g/clusterMetadata" (list . "-webhook") | nindent 2 }}
  annotations:
    {{- toYaml $annotations | nindent 4 }}
# Selectors cannot say "or", so there is one entry for each place that the label can be.
# The last entry makes strict the gangs that name lambdag, whether or not they have opted in.
webhooks:
  {{- range list "pod" "namespace" "gang" }}
  - name: by-{{ . }}.{{ $name }}.lambdag.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: {{ int $.Values.webhook.timeoutSeconds }}
    reinvocationPolicy: IfNeeded
    clientConfig:
      service:
        name: {{ quote $name }}
        namespace: {{ quote $.Release.Namespace }}
        path: {{ eq . "gang" | ternary "/strict" "/schedule" }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
    {{- if eq . "gang" }}
    matchConditions:
      {{- include "lambda-g/gangConditions" $ | nindent 6 }}
    {{- else }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
        {{- if eq . "namespace" }}
        - {{ $optsIn }}
        {{- end }}
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: NotIn, values: [lambda-g]}
        - {{ eq . "pod" | ternary $optsIn "{key: lambdag.io/schedule, operator: DoesNotExist}" }}
    {{- end }}
  {{- end }}
---
{{- if $certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "lambda-g/metadata" (list . "-webhook") | nindent 2 }}
spec:
  secretName: {{ $name }}-webhook-issued
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  issuerRef:
    {{- default (dict "name" (print $name "-webhook")) $certManager.issuerRef | toYaml | nindent 4 }}
{{- if not $certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "lambda-g/metadata" (list . "-webhook") | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
{{- else }}
# The replicas fill it in. It is made here so that they need no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  {{- include "lambda-g/metadata" (list . "-webhook") | nindent 2 }}
type: Opaque
{{- end }}
{{- end }}
