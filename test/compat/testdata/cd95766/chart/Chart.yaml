apiVersion: v2
name: crishim
description: Installs the crishim CRI proxy on nodes, a few at a time. The proxy runs under systemd, not as a pod.
home: https://github.com/crishim/crishim
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
