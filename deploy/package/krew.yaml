# The krew manifest of the kubectl plugin. make package adds the version and the archives.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: crishim
spec:
  version: v@VERSION@
  homepage: https://github.com/crishim/crishim
  shortDescription: Ask why pods died, also when their node is gone
  description: |
    Explains how a pod ended, ranks workloads by what they lose at shutdown,
    and shows the state of crishim on every node. The cluster needs crishim's
    Helm chart.
  platforms:
