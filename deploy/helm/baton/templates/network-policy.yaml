{{- if .Values.networkPolicy.enabled }}
{{- $release := dict "app.kubernetes.io/name" "baton" "app.kubernetes.io/instance" .Release.Name }}
{{- $ours := list (dict "podSelector" (dict "matchLabels" $release)) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "baton.metadata" (list . "coordinator" "-coordinator") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "baton.selector" (list . "coordinator") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson $ours }}
    - ports: [{ port: 11434 }, { port: 7340 }]
      {{- with .Values.networkPolicy.apiFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- if .Values.externalWorkers.enabled }}
    - ports: [{ port: 7342 }]
    {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "baton.metadata" (list . "worker" "-workers") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "baton.selector" (list . "worker") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson $ours }}
{{- end }}
