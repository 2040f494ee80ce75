# Generated from charts/lambda-g by `make manifests`.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: "lambda-g"
  labels:
    app.kubernetes.io/name: lambda-g
    lambdag.io/release: "lambda-g"
    app.kubernetes.io/version: "0.1.0"
value: 1000000000
description: For the pods of lambdag and its standby, which other pods need in order to start.
