# Generated from charts/lambda-g by `make manifests`.
---
# The replicas fill it in. It is made here so that they need no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: "lambda-g-webhook"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: lambda-g
    app.kubernetes.io/version: 0.1.0
    lambdag.io/release: lambda-g
type: Opaque
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: "lambda-g-webhook"
  labels:
    app.kubernetes.io/name: lambda-g
    lambdag.io/release: "lambda-g"
    app.kubernetes.io/version: "0.1.0"
  annotations:
    admissions.enforcer/disabled: "true"
# Selectors cannot say "or", so there is one entry for each place that the label can be.
# The last entry makes strict the gangs that name lambdag, whether or not they have opted in.
webhooks:
  - name: by-pod.lambda-g.lambdag.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 2
    reinvocationPolicy: IfNeeded
    clientConfig:
      service:
        name: "lambda-g"
        namespace: "kube-system"
        path: /schedule
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: NotIn, values: [lambda-g]}
        - {key: lambdag.io/schedule, operator: In, values: ["true","lambda-g"]}
  - name: by-namespace.lambda-g.lambdag.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 2
    reinvocationPolicy: IfNeeded
    clientConfig:
      service:
        name: "lambda-g"
        namespace: "kube-system"
        path: /schedule
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
        - {key: lambdag.io/schedule, operator: In, values: ["true","lambda-g"]}
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: NotIn, values: [lambda-g]}
        - {key: lambdag.io/schedule, operator: DoesNotExist}
  - name: by-gang.lambda-g.lambdag.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 2
    reinvocationPolicy: IfNeeded
    clientConfig:
      service:
        name: "lambda-g"
        namespace: "kube-system"
        path: /strict
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
    matchConditions:
      - name: names-lambdag
        expression: object.spec.schedulerName == "lambda-g"
      - name: has-no-node
        expression: object.spec.?nodeName.orValue("") == ""
      - name: declares-a-gang
        expression: >-
          object.metadata.?annotations[?"scheduling.k8s.io/group-name"].hasValue()
            && object.metadata.?annotations[?"scheduling.k8s.io/group-name"] != optional.of("")
          || object.metadata.?labels[?"scheduling.x-k8s.io/pod-group"].hasValue()
          || object.metadata.?annotations[?"pod-group-name"].hasValue()
            && object.metadata.?annotations[?"pod-group-name"] != optional.of("")
          || object.metadata.?labels[?"grove.io/podgang"].hasValue()
            && object.metadata.?labels[?"grove.io/podgang"] != optional.of("")
          || object.metadata.?labels[?"pod-group.scheduling.sigs.k8s.io"].hasValue()
            && object.metadata.?labels[?"pod-group.scheduling.sigs.k8s.io"] != optional.of("")
          || object.metadata.?labels[?"pod-group.scheduling.sigs.k8s.io/name"].hasValue()
            && object.metadata.?labels[?"pod-group.scheduling.sigs.k8s.io/name"] != optional.of("")
          || object.metadata.?annotations[?"gang.scheduling.koordinator.sh/name"].hasValue()
            && object.metadata.?annotations[?"gang.scheduling.koordinator.sh/name"] != optional.of("")
          || object.metadata.?labels[?"lambdag.io/gang"].hasValue()
          || object.metadata.?labels[?"kueue.x-k8s.io/pod-group-name"].hasValue()
            && object.metadata.?annotations[?"kueue.x-k8s.io/pod-group-serving"] != optional.of("true")
            && object.metadata.?annotations[?"kueue.x-k8s.io/pod-group-fast-admission"] != optional.of("true")
          || object.metadata.?annotations[?"kueue.x-k8s.io/pod-group-name"].hasValue()
            && object.metadata.?annotations[?"kueue.x-k8s.io/pod-group-serving"] != optional.of("true")
            && object.metadata.?annotations[?"kueue.x-k8s.io/pod-group-fast-admission"] != optional.of("true")
          || object.metadata.?annotations[?"lambdag.io/gang-size"].hasValue()
          || object.metadata.?annotations[?"kai.scheduler/topology-required-placement"].hasValue()
            && object.metadata.?annotations[?"kai.scheduler/topology-required-placement"] != optional.of("")
          || object.metadata.?annotations[?"kai.scheduler/segment-topology-required-placement"].hasValue()
            && object.metadata.?annotations[?"kai.scheduler/segment-topology-required-placement"] != optional.of("")
          || object.metadata.?annotations[?"lambdag.io/topology-mode"].hasValue()
            && object.metadata.?annotations[?"lambdag.io/topology-mode"] != optional.of("soft")
          || object.metadata.?annotations[?"lambdag.io/highest-tier"].hasValue()
            && object.metadata.?annotations[?"lambdag.io/topology-mode"] != optional.of("soft")
          || has(object.spec.schedulingGroup)
          || has(object.spec.workloadRef)
