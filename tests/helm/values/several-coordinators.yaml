coordinator: { replicas: 2, args: [--spread] }
etcd: { enabled: true }
pools:
  - { name: cpu, replicas: 2, cache: { persistent: false } }
serviceMonitor: { enabled: true }
