# Generated from charts/lambda-g by `make manifests`.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "lambda-g-standby"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: lambda-g
    app.kubernetes.io/version: 0.1.0
    lambdag.io/release: lambda-g
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "lambda-g-standby"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: lambda-g
    app.kubernetes.io/version: 0.1.0
    lambdag.io/release: lambda-g
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    # It lists the cluster when it takes over, so it starts from fresh state and is small until then.
    delayCacheUntilActive: true
    # An ousted standby stops within its deadline and one retry. lambdag waits out its whole duration.
    leaderElection:
      leaderElect: true
      resourceLock: leases
      resourceNamespace: "kube-system"
      resourceName: "lambda-g"
      leaseDuration: 15000ms
      renewDeadline: 10000ms
      retryPeriod: 1000ms
    profiles:
      - schedulerName: "lambda-g"
        pluginConfig:
          - name: NodeAffinity
            args:
              addedAffinity:
                requiredDuringSchedulingIgnoredDuringExecution:
                  nodeSelectorTerms:
                    - matchExpressions:
                        - {key: lambdag.io/scheduler, operator: In, values: ["lambda-g"]}
                    - matchExpressions:
                        - {key: lambdag.io/scheduler, operator: DoesNotExist}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "lambda-g-standby:kube-scheduler"
  labels:
    app.kubernetes.io/name: lambda-g
    lambdag.io/release: "lambda-g"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "system:kube-scheduler"
subjects:
  - kind: ServiceAccount
    name: "lambda-g-standby"
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "lambda-g-standby:volume-scheduler"
  labels:
    app.kubernetes.io/name: lambda-g
    lambdag.io/release: "lambda-g"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "system:volume-scheduler"
subjects:
  - kind: ServiceAccount
    name: "lambda-g-standby"
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "lambda-g-standby"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: lambda-g
    app.kubernetes.io/version: 0.1.0
    lambdag.io/release: lambda-g
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "lambda-g-lease"
subjects:
  - kind: ServiceAccount
    name: "lambda-g-standby"
    namespace: "kube-system"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "lambda-g-standby"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: lambda-g
    app.kubernetes.io/version: 0.1.0
    lambdag.io/release: lambda-g
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: lambda-g
      lambdag.io/release: "lambda-g"
      app.kubernetes.io/component: standby
  template:
    metadata:
      labels:
        app.kubernetes.io/component: standby
        app.kubernetes.io/name: lambda-g
        app.kubernetes.io/version: 0.1.0
        lambdag.io/release: lambda-g
      # kube-scheduler reads its config only at start.
      annotations:
        checksum/config: 8a561b8bcac8dafeda80d416b1bd7839d2f8def2e9d139c29396fe505bd53bb7
    spec:
      serviceAccountName: lambda-g-standby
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
        - name: kube-scheduler
          image: "registry.k8s.io/kube-scheduler:v1.34.3"
          imagePullPolicy: IfNotPresent
          command: [kube-scheduler]
          args:
            - --config=/etc/standby/config.yaml
            - --secure-port=10259
            - --authentication-skip-lookup=true
          ports:
            - name: https
              containerPort: 10259
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /etc/standby, readOnly: true}
      volumes:
        - name: config
          configMap:
            name: lambda-g-standby
