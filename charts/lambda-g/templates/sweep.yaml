{{- /*
A taint cannot expire, and Helm takes the replicas' rights away as it stops them. So this runs first.
*/}}
{{- if and (include "lambda-g/rebalances" .) (include "lambda-g/isActive" .) }}
{{- $name := include "lambda-g/name" . }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "lambda-g/metadata" (list . "-sweep") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  activeDeadlineSeconds: 180
  backoffLimit: 2
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels:
        {{- include "lambda-g/podLabels" (list . "sweep") | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name | quote }}
      restartPolicy: Never
      {{- include "lambda-g/podSettings" . | nindent 6 }}
      containers:
        - name: sweep
          {{- include "lambda-g/image" (list .Values.image .Chart.AppVersion) | nindent 10 }}
          args:
            - apply
            - --sweep
            - --namespace={{ .Release.Namespace }}
            - --scheduler={{ $name }}
            - --timeout=5
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          {{- include "lambda-g/containerSecurity" . | nindent 10 }}
{{- end }}
