pools:
  - name: xtx
    backend: rocm
    replicas: 2
    renderGroups: [44, 993]
    nodeSelector: { amd.com/gpu.family: GC_11_0_0 }
    tolerations: [{ key: amd.com/gpu, operator: Exists }]
    cache: { sizeGi: 200, storageClass: nvme }
    resources: { limits: { memory: 32Gi } }
  - name: old
    backend: vulkan
    kind: DaemonSet
    deviceResource: example.com/dri
  - name: cpu
    backend: cpu
    kind: DaemonSet
    args: [--threads, 1]
apiKey: { enabled: false }
externalWorkers: { enabled: true, type: NodePort }
ingress: { enabled: true, host: llm.example.com, tlsSecret: llm }
serviceMonitor: { enabled: true, labels: { release: prometheus } }
networkPolicy:
  apiFrom: [{ namespaceSelector: { matchLabels: { team: ml } } }]
logFormat: json
