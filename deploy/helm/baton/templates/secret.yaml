{{- $made := list }}
{{- if not .Values.clusterKey.existingSecret }}{{ $made = append $made .Values.clusterKey.secretKey }}{{ end }}
{{- if and .Values.apiKey.enabled (not .Values.apiKey.existingSecret) }}{{ $made = append $made .Values.apiKey.secretKey }}{{ end }}
{{- if $made }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "baton.name" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata: {{- include "baton.metadata" (list . "keys" "") | nindent 2 }}
data:
  {{- range $made }}
  {{ quote . }}: {{ get $kept . | default (printf "baton-%s" (randAlphaNum 32) | b64enc) | quote }}
  {{- end }}
{{- end }}
