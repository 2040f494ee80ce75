# Generated from charts/lambda-g by `make manifests`.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "lambda-g"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: lambda-g
    app.kubernetes.io/version: 0.1.0
    lambdag.io/release: lambda-g
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: lambda-g
      lambdag.io/release: "lambda-g"
      app.kubernetes.io/component: scheduler
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "lambda-g"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: lambda-g
    app.kubernetes.io/version: 0.1.0
    lambdag.io/release: lambda-g
data:
  config.yaml: |
    apiVersion: lambdag.io/v1
    kind: SchedulerConfig
    extraSchedulerNames: []
    pool: shared
    schedulerName: lambda-g
---
apiVersion: v1
kind: Service
metadata:
  name: "lambda-g"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: lambda-g
    app.kubernetes.io/version: 0.1.0
    lambdag.io/release: lambda-g
spec:
  selector:
    app.kubernetes.io/name: lambda-g
    lambdag.io/release: "lambda-g"
    app.kubernetes.io/component: scheduler
  ports:
    - {name: metrics, port: 9259, targetPort: metrics}
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "lambda-g"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: lambda-g
    app.kubernetes.io/version: 0.1.0
    lambdag.io/release: lambda-g
spec:
  replicas: 2
  # A warm replica is always there to take the Lease, so the standby need not.
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: lambda-g
      lambdag.io/release: "lambda-g"
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/component: scheduler
        app.kubernetes.io/name: lambda-g
        app.kubernetes.io/version: 0.1.0
        lambdag.io/release: lambda-g
    spec:
      serviceAccountName: "lambda-g"
      priorityClassName: "lambda-g"
      enableServiceLinks: false
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: lambda-g
                    lambdag.io/release: "lambda-g"
            - weight: 50
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: lambda-g
                    lambdag.io/release: "lambda-g"
      containers:
        - name: lambdag
          image: "lambdag:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --config=/etc/lambdag/config/config.yaml
            - --namespace=kube-system
            - --hold-namespace=lambda-g-holds
            - --listen=[$(POD_IP)]:9259
            - --lease-seconds=20
            - --log-level=info
            - --webhook-listen=[$(POD_IP)]:9443
            - --webhook-self-signed=lambda-g-webhook
            - --webhook-opt-in=true
            - --webhook-opt-in=lambda-g
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
          ports:
            - name: metrics
              containerPort: 9259
            - name: webhook
              containerPort: 9443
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
          # The Service must stop sending pods here before the webhook stops taking them.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests:
              cpu: 500m
              memory: 768Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /etc/lambdag/config, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: config
          configMap:
            name: "lambda-g"
        # A processor that the image's kernels do not suit compiles its own into this.
        - name: scratch
          emptyDir: {}
