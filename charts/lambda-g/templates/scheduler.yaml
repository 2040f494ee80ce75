{{- if include "lambda-g/isActive" . }}
{{- $name := include "lambda-g/name" . }}
{{- $hasWebhook := include "lambda-g/hasWebhook" . }}
{{- $mountsCertificate := and $hasWebhook .Values.webhook.certManager.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "lambda-g/metadata" (list . "") | nindent 2 }}
data:
  config.yaml: |
    apiVersion: lambdag.io/v1
    kind: SchedulerConfig
    {{- omit .Values.config "apiVersion" "kind" | toYaml | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "lambda-g/metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  # A warm replica is always there to take the Lease, so the standby need not.
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "lambda-g/selector" . | nindent 6 }}
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels:
        {{- include "lambda-g/podLabels" (list . "scheduler") | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name | quote }}
      {{- include "lambda-g/podSettings" . | nindent 6 }}
      containers:
        - name: lambdag
          {{- include "lambda-g/image" (list .Values.image .Chart.AppVersion) | nindent 10 }}
          args:
            - run
            - --config=/etc/lambdag/config/config.yaml
            - --namespace={{ .Release.Namespace }}
            {{- with include "lambda-g/holdNamespace" . }}
            - --hold-namespace={{ . }}
            {{- end }}
            {{- with (default dict .Values.holds).podSecurityContext }}
            - {{ print "--hold-pod-security-context=" (toJson .) | quote }}
            {{- end }}
            {{- with (default dict .Values.holds).securityContext }}
            - {{ print "--hold-security-context=" (toJson .) | quote }}
            {{- end }}
            - --listen=[$(POD_IP)]:9259
            - --lease-seconds={{ int .Values.leaseSeconds }}
            - --log-level={{ .Values.logLevel }}
            {{- if $hasWebhook }}
            - --webhook-listen=[$(POD_IP)]:9443
            {{- if $mountsCertificate }}
            - --webhook-certs=/etc/lambdag/tls
            {{- else }}
            - --webhook-self-signed={{ $name }}-webhook
            {{- end }}
            {{- range include "lambda-g/optIns" . | fromJsonArray }}
            - --webhook-opt-in={{ . }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: 9259
            {{- if $hasWebhook }}
            - name: webhook
              containerPort: 9443
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 4
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          {{- if $hasWebhook }}
          # The Service must stop sending pods here before the webhook stops taking them.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
          {{- end }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          {{- include "lambda-g/containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/lambdag/config, readOnly: true}
            {{- if $mountsCertificate }}
            - {name: tls, mountPath: /etc/lambdag/tls, readOnly: true}
            {{- end }}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: config
          configMap:
            name: {{ $name | quote }}
        {{- if $mountsCertificate }}
        - name: tls
          secret:
            secretName: {{ $name }}-webhook-issued
        {{- end }}
        # A processor that the image's kernels do not suit compiles its own into this.
        - name: scratch
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "lambda-g/metadata" (list . "") | nindent 2 }}
spec:
  selector:
    {{- include "lambda-g/selector" . | nindent 4 }}
    app.kubernetes.io/component: scheduler
  ports:
    - {name: metrics, port: 9259, targetPort: metrics}
    {{- if $hasWebhook }}
    - {name: webhook, port: 443, targetPort: webhook}
    {{- end }}
{{- if .Values.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "lambda-g/metadata" (list . "") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "lambda-g/selector" . | nindent 6 }}
      app.kubernetes.io/component: scheduler
{{- end }}
{{- end }}
