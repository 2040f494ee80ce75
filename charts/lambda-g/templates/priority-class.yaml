{{- if not .Values.priorityClass.existing }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  {{- include "lambda-g/clusterMetadata" (list . "") | nindent 2 }}
value: {{ int .Values.priorityClass.value }}
description: For the pods of lambdag and its standby, which other pods need in order to start.
{{- end }}
