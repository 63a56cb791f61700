{{- $server := printf "--http=%s.%s.svc:%d" (include "baton.name" .) .Release.Namespace (int .Values.service.httpPort) }}
{{- $args := list "status" $server }}
{{- with first .Values.models }}
{{- $model := ternary (base . | trimSuffix ".gguf") . (hasPrefix "/" .) }}
{{- $args = list "run" $server "--max-tokens=8" $model "Say hello." }}
{{- end }}
apiVersion: v1
kind: Pod
metadata: {{- include "baton.metadata" (list . "test" "-test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "baton.pod" (list . list) | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: test
      {{- include "baton.container" (list . "") | nindent 6 }}
      args: {{ toJson $args }}
      env:
        - { name: BATON_HOME, value: /tmp }
        {{- include "baton.apiKeyEnv" . | nindent 8 }}
      resources: { requests: { cpu: 50m, memory: 64Mi } }
      volumeMounts:
        - { name: tmp, mountPath: /tmp }
  volumes:
    - { name: tmp, emptyDir: {} }
