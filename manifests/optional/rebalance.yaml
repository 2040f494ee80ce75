# Generated from charts/lambda-g by `make manifests`.
---
# The journal, which `lambdag apply` and the leader fill in. It is made here so that neither needs
# a right to any other ConfigMap.
apiVersion: v1
kind: ConfigMap
metadata:
  name: "lambda-g-rebalance"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: journal
    app.kubernetes.io/name: lambda-g
    app.kubernetes.io/version: 0.1.0
    lambdag.io/release: lambda-g
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "lambda-g-rebalance"
  labels:
    app.kubernetes.io/name: lambda-g
    lambdag.io/release: "lambda-g"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: ['']
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: ['']
    resources: [nodes]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "lambda-g-rebalance"
  labels:
    app.kubernetes.io/name: lambda-g
    lambdag.io/release: "lambda-g"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "lambda-g-rebalance"
subjects:
  - kind: ServiceAccount
    name: "lambda-g"
    namespace: "kube-system"
---
# Bind it to whoever runs `lambdag apply`, too.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "lambda-g-rebalance"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: lambda-g
    app.kubernetes.io/version: 0.1.0
    lambdag.io/release: lambda-g
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["lambda-g-rebalance"]
    verbs: [get, list, patch, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "lambda-g-rebalance"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: lambda-g
    app.kubernetes.io/version: 0.1.0
    lambdag.io/release: lambda-g
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "lambda-g-rebalance"
subjects:
  - kind: ServiceAccount
    name: "lambda-g"
    namespace: "kube-system"
