# `standby-only` is the off switch: it removes lambdag and its webhook, and the standby places
# the pods that name lambdag.
mode: active

# The config file, without its apiVersion and kind. A change needs no restart.
# To switch a time under `gangs` off, write `never`: Helm and GitOps tools can drop a null.
config:
  # Also names every object of the release, so a second release needs its own.
  schedulerName: lambda-g
  # More names that lambdag answers to, such as `volcano`. No other scheduler may run under them.
  extraSchedulerNames: []
  # `exclusive` keeps lambdag and the standby to nodes labelled lambdag.io/scheduler=<name>.
  pool: shared

# Build it from the Dockerfile and push it to your own registry.
image:
  repository: lambdag
  tag: ""  # Default: the chart's appVersion.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2
# The standby takes over when no replica has renewed the Lease for this long.
leaseSeconds: 20
logLevel: info
extraArgs: []
extraEnv: []
# There are no limits: memory grows with the cluster, and a throttled leader can lose its Lease.
resources:
  requests:
    cpu: 500m
    memory: 768Mi

# These four apply to the standby and the uninstall hook too.
nodeSelector: {}
tolerations: []
podLabels: {}
podAnnotations: {}
# Replaces the default, which prefers a node and a zone of its own for each pod of the release.
affinity: {}

# Of lambdag, the standby and the uninstall hook. Each key replaces that key of the default.
# Default: runAsNonRoot, runAsUser and runAsGroup 65532, and seccompProfile RuntimeDefault.
podSecurityContext: {}
# Default: readOnlyRootFilesystem, no allowPrivilegeEscalation, and all capabilities dropped.
securityContext: {}
# Leaves runAsUser and runAsGroup out of the default, as OpenShift requires.
clusterAssignsUid: false

disruptionBudget:
  enabled: true

priorityClass:
  # Names an existing class. If empty, the chart makes one with this value, which no upgrade can change.
  existing: ""
  value: 1000000000

webhook:
  enabled: true
  # Whether lambdag.io/schedule=true means this release. Its scheduler name always does.
  isDefault: true
  timeoutSeconds: 2
  # Of the webhook configuration. By default it has admissions.enforcer/disabled: "true", for AKS.
  annotations: {}
  # Without cert-manager, the replicas make and renew a self-signed certificate.
  certManager:
    enabled: false
    # Default: a self-signed Issuer of the release's own.
    issuerRef: {}

# Stand-in pods keep kube-scheduler out of the room that preemption makes on shared nodes.
holds:
  enabled: true
  # If empty, the chart makes <schedulerName>-holds. lambdag may create pods there, so one of your
  # own must have no privileged ServiceAccount, and should enforce Pod Security `restricted`.
  existingNamespace: ""
  # As above, for stand-ins. Their default has no uid, and they must still pass `restricted`.
  podSecurityContext: {}
  securityContext: {}

# Lets lambdag evict pods and taint nodes, to carry out `lambdag apply` and the goals in
# config.rebalance.automatic. Without either of those it moves nothing.
rebalance:
  enabled: false

standby:
  enabled: true
  # It exits when lambdag takes over. A second one covers for it while its kubelet backs off.
  replicas: 1
  # It would split gangs, so this is only for retiring lambdag, with `mode: standby-only`.
  takesStrictPods: false
  image:
    repository: registry.k8s.io/kube-scheduler
    # Default: the cluster's version, without a vendor's suffix. lambdag reads the standby's release
    # from the tag, so give a digest its tag too.
    tag: ""
    digest: ""
    pullPolicy: IfNotPresent
  # Give it the --feature-gates of the cluster's own scheduler.
  extraArgs: []
  resources:
    requests:
      cpu: 100m
      memory: 256Mi

# The first two need the Prometheus operator's CRDs, which this chart does not install.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
