# Generated from charts/lambda-g by `make manifests`.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "lambda-g"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: lambda-g
    app.kubernetes.io/version: 0.1.0
    lambdag.io/release: lambda-g
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "lambda-g"
  labels:
    app.kubernetes.io/name: lambda-g
    lambdag.io/release: "lambda-g"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: ['']
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: ['']
    resources: [pods]
    verbs: [delete, get, list, watch]
  - apiGroups: ['']
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [list, patch, watch]
  - apiGroups: ['']
    resources: [namespaces, nodes, replicationcontrollers, services]
    verbs: [list, watch]
  - apiGroups: ['']
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [daemonsets, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [list, watch]
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [list, watch]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [create, delete, get, list, patch, update, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceslices]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/binding, resourceclaims/status]
    verbs: [patch, update]
  - apiGroups: [scheduler.grove.io]
    resources: [podgangs]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups, priorityclasses, workloads]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups/status]
    verbs: [patch]
  - apiGroups: [scheduling.run.ai]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [scheduling.sigs.k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, patch, watch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups/status]
    verbs: [patch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [topology.volcano.sh]
    resources: [hypernodes]
    verbs: [list, watch]
  # The owners of PodGroups, to learn which scheduler their pods will name.
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [get]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, tfjobs, mpijobs, xgboostjobs, paddlejobs, jaxjobs]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: ["lambda-g-webhook"]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "lambda-g"
  labels:
    app.kubernetes.io/name: lambda-g
    lambdag.io/release: "lambda-g"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "lambda-g"
subjects:
  - kind: ServiceAccount
    name: "lambda-g"
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "lambda-g-lease"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: lambda-g
    app.kubernetes.io/version: 0.1.0
    lambdag.io/release: lambda-g
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["lambda-g"]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "lambda-g-webhook"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: lambda-g
    app.kubernetes.io/version: 0.1.0
    lambdag.io/release: lambda-g
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: ["lambda-g-webhook"]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "lambda-g-lease"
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
    name: "lambda-g"
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "lambda-g-webhook"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: lambda-g
    app.kubernetes.io/version: 0.1.0
    lambdag.io/release: lambda-g
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "lambda-g-webhook"
subjects:
  - kind: ServiceAccount
    name: "lambda-g"
    namespace: "kube-system"
