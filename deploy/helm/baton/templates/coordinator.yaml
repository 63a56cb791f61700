{{- $name := include "baton.name" . }}
{{- $self := list . "coordinator" }}
{{- $values := .Values.coordinator }}
{{- $external := .Values.etcd.external }}
{{- if and .Values.etcd.enabled $external.urls }}
{{- fail "etcd.enabled and etcd.external.urls are both set; choose one" }}
{{- end }}
{{- $etcd := ternary (include "baton.etcdUrls" (list . 2379) | fromJsonArray) $external.urls .Values.etcd.enabled }}
{{- if and (gt (int $values.replicas) 1) (not $etcd) }}
{{- fail "several coordinators need etcd; set etcd.enabled, or etcd.external.urls" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "baton.metadata" (append $self "-coordinator") | nindent 2 }}
spec:
  serviceName: {{ $name }}-cluster
  replicas: {{ $values.replicas }}
  # With the default policy, a pod whose model doesn't fit would hold up the upgrade that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "baton.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "baton.labels" $self | nindent 8 }}
      annotations: {{ toJson $values.podAnnotations }}
    spec:
      {{- include "baton.pod" (list . list) | nindent 6 }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      tolerations: {{ toJson $values.tolerations }}
      affinity: {{ $values.affinity | default (include "baton.apart" $self | fromYaml) | toJson }}
      containers:
        - name: coordinator
          {{- include "baton.container" (list . "") | nindent 10 }}
          args:
            - serve
            - --device=none
            - --http={{ .Values.listenHost }}:11434
            - --grpc={{ .Values.listenHost }}:7340
            - --cluster-listen={{ .Values.listenHost }}:7342
            {{- if not .Values.apiKey.enabled }}
            - --open-api
            - --allow-host={{ $name }}.{{ .Release.Namespace }},{{ $name }}.{{ .Release.Namespace }}.svc,{{ $name }}.{{ .Release.Namespace }}.svc.*
            {{- with .Values.ingress.host }}
            - {{ printf "--allow-host=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.modelsVolume.existingClaim }}
            - --models=/models
            {{- end }}
            {{- if $etcd }}
            - {{ printf "--etcd=%s" (join "," $etcd) | quote }}
            - --etcd-prefix=/baton/{{ .Release.Namespace }}/{{ .Release.Name }}
            - --advertise=$(POD_IP)
            {{- end }}
            {{- if $external.tlsSecret }}
            - --etcd-ca=/etc/baton/etcd/ca.crt
            {{- if $external.clientCertificate }}
            - --etcd-cert=/etc/baton/etcd/tls.crt
            - --etcd-key=/etc/baton/etcd/tls.key
            {{- end }}
            {{- end }}
            {{- range concat $values.args (list "--") .Values.models }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "baton.env" . | nindent 12 }}
            {{- include "baton.apiKeyEnv" . | nindent 12 }}
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
            {{- with $external.authSecret }}
            - name: BATON_ETCD_USER
              valueFrom: { secretKeyRef: { name: {{ quote . }}, key: username } }
            - name: BATON_ETCD_PASSWORD
              valueFrom: { secretKeyRef: { name: {{ quote . }}, key: password } }
            {{- end }}
            {{- with $values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: http, containerPort: 11434 }
            - { name: grpc, containerPort: 7340 }
            - { name: cluster, containerPort: 7342 }
          {{- include "baton.probes" "http" | nindent 10 }}
          # Requests keep coming until every node has heard that the pod is going.
          lifecycle: { preStop: { sleep: { seconds: 5 } } }
          resources: {{ toJson $values.resources }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/baton }
            - { name: tmp, mountPath: /tmp }
            {{- if .Values.modelsVolume.existingClaim }}
            - { name: models, mountPath: /models, readOnly: true, subPath: {{ quote .Values.modelsVolume.subPath }} }
            {{- end }}
            {{- if $external.tlsSecret }}
            - { name: etcd-tls, mountPath: /etc/baton/etcd, readOnly: true }
            {{- end }}
      volumes:
        - { name: tmp, emptyDir: {} }
        {{- if not $values.persistence.enabled }}
        - { name: data, emptyDir: {} }
        {{- end }}
        {{- with .Values.modelsVolume.existingClaim }}
        - { name: models, persistentVolumeClaim: { claimName: {{ quote . }}, readOnly: true } }
        {{- end }}
        {{- with $external.tlsSecret }}
        - { name: etcd-tls, secret: { secretName: {{ quote . }} } }
        {{- end }}
  {{- if $values.persistence.enabled }}
  {{- include "baton.claim" (list $values.persistence.size $values.persistence.storageClass) | nindent 2 }}
  {{- end }}
{{- if gt (int $values.replicas) 1 }}
{{- include "baton.budget" (concat $self (list "-coordinator" "")) }}
{{- end }}
