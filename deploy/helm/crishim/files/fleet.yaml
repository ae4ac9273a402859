apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleets.crishim.io
spec:
  group: crishim.io
  scope: Cluster
  names: {kind: Fleet, listKind: FleetList, plural: fleets, singular: fleet}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Updated, type: date, jsonPath: .updated}
        - {name: Stopped, type: string, jsonPath: .stopped}
      schema:
        openAPIV3Schema:
          type: object
          description: The nodes of one release of crishim's chart. `kubectl crishim status` reads it.
          properties:
            updated: {type: string, format: date-time, description: When the controller last wrote it.}
            stopped: {type: string, description: "Why the rollout has stopped, if it has."}
            without: {type: integer, description: How many of the cluster's nodes have no crishim.}
            nodes:
              type: array
              description: Each node's version, mode and health.
              items: {type: object, x-kubernetes-preserve-unknown-fields: true}
