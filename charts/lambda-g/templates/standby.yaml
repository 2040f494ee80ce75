{{- if .Values.standby.enabled }}
{{- $name := include "lambda-g/name" . }}
{{- $config := include "lambda-g/standbyConfig" . }}
{{- $clusterVersion := semver .Capabilities.KubeVersion.Version }}
{{- $tag := printf "v%d.%d.%d" $clusterVersion.Major $clusterVersion.Minor $clusterVersion.Patch }}
{{- /* A digest does not follow the cluster, so that tag would hide its lag. */}}
{{- if .Values.standby.image.digest }}{{ $tag = "" }}{{ end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "lambda-g/metadata" (list . "-standby") | nindent 2 }}
{{- /* The cluster's own roles, which follow its version as the image does. */}}
{{- range list "kube-scheduler" "volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "lambda-g/clusterMetadata" (list $ (print "-standby:" .)) | nindent 2 }}
{{ include "lambda-g/grant" (list $ "-standby" "ClusterRole" (print "system:" .)) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "lambda-g/metadata" (list . "-standby") | nindent 2 }}
{{ include "lambda-g/grant" (list . "-standby" "Role" (print $name "-lease")) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "lambda-g/metadata" (list . "-standby") | nindent 2 }}
data:
  config.yaml: |
    {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "lambda-g/metadata" (list . "-standby") | nindent 2 }}
spec:
  replicas: {{ int .Values.standby.replicas }}
  selector:
    matchLabels:
      {{- include "lambda-g/selector" . | nindent 6 }}
      app.kubernetes.io/component: standby
  template:
    metadata:
      labels:
        {{- include "lambda-g/podLabels" (list . "standby") | nindent 8 }}
      # kube-scheduler reads its config only at start.
      annotations:
        {{- merge (dict "checksum/config" (sha256sum $config)) (default dict .Values.podAnnotations) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}-standby
      {{- include "lambda-g/podSettings" . | nindent 6 }}
      containers:
        - name: kube-scheduler
          {{- include "lambda-g/image" (list .Values.standby.image $tag) | nindent 10 }}
          command: [kube-scheduler]
          args:
            - --config=/etc/standby/config.yaml
            - --secure-port=10259
            - --authentication-skip-lookup=true
            {{- range .Values.standby.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - name: https
              containerPort: 10259
          {{- /* Its /readyz would wait for the caches, and so for the Lease. */}}
          {{- range list "livenessProbe" "readinessProbe" }}
          {{ . }}:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          {{- end }}
          resources:
            {{- toYaml .Values.standby.resources | nindent 12 }}
          {{- include "lambda-g/containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/standby, readOnly: true}
      volumes:
        - name: config
          configMap:
            name: {{ $name }}-standby
{{- end }}
