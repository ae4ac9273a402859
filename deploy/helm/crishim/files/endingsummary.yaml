apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: endingsummaries.crishim.io
spec:
  group: crishim.io
  scope: Namespaced
  names: {kind: EndingSummary, listKind: EndingSummaryList, plural: endingsummaries, singular: endingsummary}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Workload, type: string, jsonPath: .summary.workload}
        - {name: Latest, type: string, jsonPath: .summary.latest.pod}
        - {name: Outcome, type: string, jsonPath: .summary.latest.outcome}
        - {name: Age, type: date, jsonPath: .summary.latest.end}
      schema:
        openAPIV3Schema:
          type: object
          description: All the endings of one workload's pods in the last week, summed up. `kubectl crishim report` reads it.
          required: [summary]
          properties:
            summary:
              type: object
              description: Counts by the hour, and the latest findings and endings. It has no secret and no log line.
              x-kubernetes-preserve-unknown-fields: true
