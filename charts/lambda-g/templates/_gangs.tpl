{{- /* Generated from lambdag/model/gangs/sources by `make manifests`. */}}
{{- define "lambda-g.gangConditions" -}}
- name: names-lambdag
  expression: object.spec.schedulerName == "{{ include "lambda-g.name" . }}"
- name: has-no-node
  expression: object.spec.?nodeName.orValue("") == ""
- name: declares-a-gang
  expression: >-
    object.metadata.?annotations[?"scheduling.k8s.io/group-name"].hasValue()
    || object.metadata.?labels[?"scheduling.x-k8s.io/pod-group"].hasValue()
    || object.metadata.?labels[?"lambdag.io/gang"].hasValue()
    || object.metadata.?labels[?"kueue.x-k8s.io/pod-group-name"].hasValue()
    || object.metadata.?annotations[?"kueue.x-k8s.io/pod-group-name"].hasValue()
{{- end }}
