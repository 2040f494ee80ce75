# Generated from charts/lambda-g by `make manifests`.
---
apiVersion: v1
kind: Namespace
metadata:
  name: "lambda-g-holds"
  labels:
    app.kubernetes.io/name: lambda-g
    lambdag.io/release: "lambda-g"
    app.kubernetes.io/version: "0.1.0"
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "lambda-g-holds"
  labels:
    app.kubernetes.io/name: lambda-g
    lambdag.io/release: "lambda-g"
    app.kubernetes.io/version: "0.1.0"
  namespace: "lambda-g-holds"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, patch]
  # A Job owns the stand-ins, so that they expire with it if lambdag dies.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, delete, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "lambda-g-holds"
  labels:
    app.kubernetes.io/name: lambda-g
    lambdag.io/release: "lambda-g"
    app.kubernetes.io/version: "0.1.0"
  namespace: "lambda-g-holds"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "lambda-g-holds"
subjects:
  - kind: ServiceAccount
    name: "lambda-g"
    namespace: "kube-system"
