{{/* Short enough for a pool's name and a StatefulSet's revision hash to follow it within 63 characters. */}}
{{- define "baton.name" -}}
{{- $name := ternary .Release.Name (printf "%s-baton" .Release.Name) (contains "baton" .Release.Name) | replace "." "-" -}}
{{- if gt (len $name) 28 -}}
{{- printf "%s-%s" ($name | trunc 22 | trimSuffix "-") (sha256sum $name | trunc 5) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end -}}

{{/* These take (list $ COMPONENT). */}}
{{- define "baton.selector" -}}
app.kubernetes.io/name: baton
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "baton.labels" -}}
{{ include "baton.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{/* Takes (list $ COMPONENT SUFFIX). */}}
{{- define "baton.metadata" -}}
name: {{ include "baton.name" (first .) }}{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "baton.labels" (initial .) | nindent 2 }}
{{- end -}}

{{/* Takes (list $ RENDER_GROUPS). Service links would make BATON_* variables, which Baton reads as flags. */}}
{{- define "baton.pod" -}}
{{- $values := (first .).Values -}}
{{- $context := deepCopy $values.podSecurityContext -}}
{{- with last . }}{{ $_ := set $context "supplementalGroups" (concat ($context.supplementalGroups | default list) .) }}{{ end -}}
automountServiceAccountToken: false
enableServiceLinks: false
terminationGracePeriodSeconds: {{ $values.terminationGracePeriodSeconds }}
securityContext: {{ toJson $context }}
imagePullSecrets: {{ toJson $values.image.pullSecrets }}
{{- end -}}

{{/* Takes (list $ TAG_SUFFIX). The last lines of a failed start show in `kubectl describe pod`. */}}
{{- define "baton.container" -}}
{{- $values := (first .).Values -}}
image: "{{ $values.image.repository }}:{{ $values.image.tag | default (first .).Chart.AppVersion }}{{ last . }}"
imagePullPolicy: {{ $values.image.pullPolicy }}
command: [baton]
securityContext: {{ toJson $values.securityContext }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}

{{/* Takes (list $ VALUES), where VALUES is clusterKey or apiKey. */}}
{{- define "baton.secretRef" -}}
{ name: {{ (last .).existingSecret | default (include "baton.name" (first .)) | quote }}, key: {{ (last .).secretKey | quote }} }
{{- end -}}

{{- define "baton.env" -}}
- { name: BATON_HOME, value: /var/lib/baton }
- { name: XDG_CACHE_HOME, value: /var/lib/baton/cache }
- { name: BATON_LOG_FORMAT, value: {{ .Values.logFormat }} }
- name: BATON_CLUSTER_KEY
  valueFrom: { secretKeyRef: {{ include "baton.secretRef" (list . .Values.clusterKey) }} }
- name: POD_NAME
  valueFrom: { fieldRef: { fieldPath: metadata.name } }
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{- define "baton.apiKeyEnv" -}}
{{- if .Values.apiKey.enabled -}}
- name: BATON_API_KEY
  valueFrom: { secretKeyRef: {{ include "baton.secretRef" (list . .Values.apiKey) }} }
{{- end -}}
{{- end -}}

{{/* A load of any length shows only in /readyz, so it never gets a pod restarted. Takes the port's name. */}}
{{- define "baton.probes" -}}
startupProbe: { httpGet: { path: /healthz, port: {{ . }} }, periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 300 }
livenessProbe: { httpGet: { path: /healthz, port: {{ . }} }, periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 6 }
readinessProbe: { httpGet: { path: /readyz, port: {{ . }} }, periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 3 }
{{- end -}}

{{/* Takes (list SIZE STORAGE_CLASS). A claim template cannot change, so it has no labels that an upgrade would alter. */}}
{{- define "baton.claim" -}}
volumeClaimTemplates:
  - metadata: { name: data }
    spec:
      accessModes: [ReadWriteOnce]
      resources: { requests: { storage: {{ first . | quote }} } }
      {{- with last . }}
      storageClassName: {{ quote . }}
      {{- end }}
{{- end -}}

{{/* Takes (list $ COMPONENT). */}}
{{- define "baton.apart" -}}
podAntiAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      podAffinityTerm:
        topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels: {{- include "baton.selector" . | nindent 12 }}
{{- end -}}

{{/* Takes (list $ COMPONENT SUFFIX MORE_LABELS). */}}
{{- define "baton.budget" -}}
{{- if (first .).Values.disruptionBudgets.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "baton.metadata" (initial .) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- printf "%s\n%s" (include "baton.selector" (slice . 0 2)) (last .) | trim | nindent 6 }}
{{- end }}
{{- end -}}

{{/* Takes (list $ PORT). The DNS name of each member of the chart's etcd, as a JSON list of URLs. */}}
{{- define "baton.etcdUrls" -}}
{{- $name := printf "%s-etcd" (include "baton.name" (first .)) -}}
{{- $urls := list -}}
{{- range $index := until (int (first .).Values.etcd.replicas) -}}
{{- $urls = append $urls (printf "http://%s-%d.%s.%s.svc:%d" $name $index $name (first $).Release.Namespace (last $)) -}}
{{- end -}}
{{- toJson $urls -}}
{{- end -}}
