apiVersion: v2
name: ringkeeper
description: A drop-in replacement for the Apache ZooKeeper server
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
