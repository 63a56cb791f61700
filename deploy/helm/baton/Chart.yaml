apiVersion: v2
name: baton
description: Runs a large language model across unlike GPUs and machines
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [llm, inference, amd, rocm, vulkan]
