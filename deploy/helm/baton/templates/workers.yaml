{{- $name := include "baton.name" . }}
{{- $self := list . "worker" }}
{{- $seen := list }}
{{- range .Values.pools }}
{{- if has .name $seen }}{{ fail (printf "two pools are named %s" .name) }}{{ end }}
{{- $seen = append $seen .name }}
{{- /* A pool's key replaces the default's, but for `cache`, whose keys do so one by one. */}}
{{- $pool := deepCopy $.Values.poolDefaults }}
{{- range $key, $value := omit . "cache" }}{{ $_ := set $pool $key $value }}{{ end }}
{{- range $key, $value := .cache }}{{ $_ := set $pool.cache $key $value }}{{ end }}
{{- $label := printf "baton/pool: %q" $pool.name }}
{{- $isStateful := eq $pool.kind "StatefulSet" }}
{{- $isPersistent := and $isStateful $pool.cache.persistent }}
{{- $resources := deepCopy $pool.resources }}
{{- if and (ne $pool.backend "cpu") $pool.deviceResource }}
{{- $_ := set $resources "limits" (merge (dict $pool.deviceResource $pool.devicesPerPod) ($resources.limits | default dict)) }}
{{- end }}
---
apiVersion: apps/v1
kind: {{ $pool.kind }}
metadata: {{- include "baton.metadata" (append $self (printf "-worker-%s" $pool.name)) | nindent 2 }}
spec:
  {{- if $isStateful }}
  serviceName: {{ $name }}-workers
  replicas: {{ $pool.replicas }}
  podManagementPolicy: Parallel
  {{- end }}
  # A model gets time to move back to one worker before the next one drains.
  minReadySeconds: 30
  selector:
    matchLabels: {{- include "baton.selector" $self | nindent 6 }}
      {{ $label }}
  template:
    metadata:
      labels: {{- include "baton.labels" $self | nindent 8 }}
        {{ $label }}
      annotations: {{ toJson $pool.podAnnotations }}
    spec:
      {{- include "baton.pod" (list $ $pool.renderGroups) | nindent 6 }}
      nodeSelector: {{ toJson $pool.nodeSelector }}
      tolerations: {{ toJson $pool.tolerations }}
      affinity: {{ $pool.affinity | default (ternary (include "baton.apart" $self | fromYaml) dict $isStateful) | toJson }}
      containers:
        - name: worker
          {{- include "baton.container" (list $ (ternary "-rocm" "" (eq $pool.backend "rocm"))) | nindent 10 }}
          args:
            - worker
            - --device={{ ternary "cpu" "gpu" (eq $pool.backend "cpu") }}
            - --name={{ ternary "$(POD_NAME)" (printf "$(NODE_NAME)-%s" $pool.name) $isStateful }}
            - --join={{ $name }}-cluster.{{ $.Release.Namespace }}.svc:7342
            - --listen={{ $.Values.listenHost }}:7341
            - --health={{ $.Values.listenHost }}:7343
            # The rest of the volume is for the file system, and for compiled shaders.
            - --cache-size={{ mul $pool.cache.sizeGi 900 }}MiB
            {{- range $pool.args }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "baton.env" $ | nindent 12 }}
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
            {{- with $pool.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: links, containerPort: 7341 }
            - { name: health, containerPort: 7343 }
          {{- include "baton.probes" "health" | nindent 10 }}
          resources: {{ toJson $resources }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/baton }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
        {{- if not $isPersistent }}
        - { name: data, emptyDir: { sizeLimit: {{ int $pool.cache.sizeGi }}Gi } }
        {{- end }}
  {{- if $isPersistent }}
  {{- include "baton.claim" (list (printf "%dGi" (int $pool.cache.sizeGi)) $pool.cache.storageClass) | nindent 2 }}
  {{- end }}
{{- /* A node's drain leaves a DaemonSet's pods alone, so they need no budget. */}}
{{- if $isStateful }}
{{- include "baton.budget" (concat $self (list (printf "-worker-%s" $pool.name) $label)) }}
{{- end }}
{{- end }}
