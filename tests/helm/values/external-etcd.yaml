coordinator: { replicas: 3, persistence: { enabled: false } }
clusterKey: { existingSecret: mine }
apiKey: { existingSecret: mine }
etcd:
  external:
    urls: ["https://etcd.example.com:2379"]
    tlsSecret: etcd-tls
    clientCertificate: true
    authSecret: etcd-login
listenHost: "[::]"
