{{- if .Values.etcd.enabled }}
{{- $name := printf "%s-etcd" (include "baton.name" .) }}
{{- $self := list . "etcd" }}
{{- $host := printf "$(POD_NAME).%s.%s.svc" $name .Release.Namespace }}
{{- $members := list }}
{{- range $index, $url := include "baton.etcdUrls" (list . 2380) | fromJsonArray }}
{{- $members = append $members (printf "%s-%d=%s" $name $index $url) }}
{{- end }}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
{{- if ne (int .spec.replicas) (len $members) }}
{{- fail (printf "etcd has %d members, and etcd.replicas cannot change once it is installed" (int .spec.replicas)) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: Service
metadata: {{- include "baton.metadata" (append $self "-etcd") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "baton.selector" $self | nindent 4 }}
  ports:
    - { name: client, port: 2379, targetPort: client }
    - { name: peer, port: 2380, targetPort: peer }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "baton.metadata" (append $self "-etcd") | nindent 2 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ .Values.etcd.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "baton.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "baton.selector" $self | nindent 8 }}
    spec:
      {{- include "baton.pod" (list . list) | nindent 6 }}
      affinity: {{- include "baton.apart" $self | nindent 8 }}
      containers:
        - name: etcd
          image: {{ quote .Values.etcd.image }}
          command: [etcd]
          args:
            - --name=$(POD_NAME)
            - --data-dir=/var/lib/etcd/data
            - --listen-client-urls=http://{{ .Values.listenHost }}:2379
            - --listen-peer-urls=http://{{ .Values.listenHost }}:2380
            - --advertise-client-urls=http://{{ $host }}:2379
            - --initial-advertise-peer-urls=http://{{ $host }}:2380
            - --initial-cluster={{ join "," $members }}
            - --initial-cluster-token={{ .Release.Namespace }}-{{ $name }}
            - --auto-compaction-retention=1h
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
          ports:
            - { name: client, containerPort: 2379 }
            - { name: peer, containerPort: 2380 }
          readinessProbe: { httpGet: { path: /health, port: client }, timeoutSeconds: 5 }
          resources: {{ toJson .Values.etcd.resources }}
          securityContext: {{ toJson .Values.securityContext }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/etcd }
  {{- include "baton.claim" (list .Values.etcd.size .Values.etcd.storageClass) | nindent 2 }}
---
# This is all that guards it, so networkPolicy.enabled has no say.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "baton.metadata" (append $self "-etcd") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "baton.selector" $self | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        {{- range list "coordinator" "etcd" }}
        - podSelector:
            matchLabels: {{- include "baton.selector" (list $ .) | nindent 14 }}
        {{- end }}
{{- include "baton.budget" (concat $self (list "-etcd" "")) }}
{{- end }}
