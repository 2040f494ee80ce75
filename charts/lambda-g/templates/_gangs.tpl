{{- /* Generated from lambdag/operator/admission/gang_marks.py by `make manifests`. */}}
{{- define "lambda-g/gangConditions" -}}
- name: names-lambdag
  expression: object.spec.schedulerName == "{{ include "lambda-g/name" . }}"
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
{{- end }}
