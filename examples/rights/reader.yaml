# All that audit, explain, snapshot, simulate and topology read. Bind it to whoever runs them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lambdag-reader
rules:
  - apiGroups: [""]
    resources:
      [nodes, pods, namespaces, services, replicationcontrollers, limitranges,
       persistentvolumeclaims, persistentvolumes]
    verbs: [list]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets, daemonsets]
    verbs: [list]
  - apiGroups: [batch, jobset.x-k8s.io]
    resources: [jobs, jobsets]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources:
      [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates, devicetaintrules]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io, node.k8s.io]
    resources: [priorityclasses, runtimeclasses]
    verbs: [list]
  - apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io, topology.volcano.sh]
    resources: [podgroups, hypernodes]
    verbs: [list]
