# The source of lambda-g/values.schema.json. `make manifests` adds the config's schema to it.
$schema: http://json-schema.org/draft-07/schema#
title: lambda-g
type: object
additionalProperties: false
required: [mode, config, image, replicas, leaseSeconds, logLevel, priorityClass, webhook, standby]
properties:
  # These two are for a parent chart.
  global: {type: object}
  enabled: &switch {type: boolean}
  mode: {enum: [active, standby-only]}
  config:
    required: [schedulerName, pool]
    properties:
      schedulerName: {type: string, pattern: "^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$"}
      extraSchedulerNames:
        type: array
        uniqueItems: true
        items: {type: string, pattern: "^[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?$"}
  image: &image
    type: object
    additionalProperties: false
    required: [repository, pullPolicy]
    properties:
      repository: {type: string, minLength: 1}
      tag: &text {type: string}
      digest: {type: string, pattern: "^(sha256:[0-9a-f]{64})?$"}
      pullPolicy: {enum: [Always, IfNotPresent, Never]}
  imagePullSecrets: &named
    type: array
    items: {type: object, required: [name]}
  replicas: {type: integer, minimum: 1}
  leaseSeconds: {type: integer, minimum: 8, maximum: 600}
  logLevel: {enum: [debug, info, warning, error]}
  extraArgs: &arguments {type: array, items: *text}
  extraEnv: *named
  resources: &resources
    type: object
    additionalProperties: false
    properties: {requests: {type: object}, limits: {type: object}}
  nodeSelector: &texts {type: object, additionalProperties: *text}
  tolerations: {type: array, items: {type: object}}
  podLabels: *texts
  podAnnotations: *texts
  affinity: {type: object}
  podSecurityContext: {type: object}
  securityContext: {type: object}
  clusterAssignsUid: *switch
  disruptionBudget:
    type: object
    additionalProperties: false
    properties:
      enabled: *switch
  priorityClass:
    type: object
    additionalProperties: false
    required: [value]
    properties:
      existing: *text
      value: {type: integer, minimum: 0, maximum: 1000000000}
  webhook:
    type: object
    additionalProperties: false
    required: [timeoutSeconds, certManager]
    properties:
      enabled: *switch
      isDefault: *switch
      timeoutSeconds: {type: integer, minimum: 1, maximum: 10}
      annotations: *texts
      certManager:
        type: object
        additionalProperties: false
        properties: {enabled: *switch, issuerRef: *texts}
  holds:
    type: object
    additionalProperties: false
    properties:
      enabled: *switch
      existingNamespace: {type: string, pattern: "^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$"}
      podSecurityContext: {type: object}
      securityContext: {type: object}
  rebalance:
    type: object
    additionalProperties: false
    properties:
      enabled: *switch
  standby:
    type: object
    additionalProperties: false
    required: [image, replicas]
    properties:
      enabled: *switch
      replicas: {type: integer, minimum: 1}
      takesStrictPods: *switch
      image: *image
      extraArgs: *arguments
      resources: *resources
  serviceMonitor:
    type: object
    additionalProperties: false
    required: [interval]
    properties:
      enabled: *switch
      interval: {type: string, pattern: "^[0-9]+[smh]$"}
      labels: *texts
  alerts: &extra
    type: object
    additionalProperties: false
    properties: {enabled: *switch, labels: *texts}
  dashboard: *extra
