apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podendings.crishim.io
spec:
  group: crishim.io
  scope: Namespaced
  names: {kind: PodEnding, listKind: PodEndingList, plural: podendings, singular: podending}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Pod, type: string, jsonPath: .ending.pod}
        - {name: Workload, type: string, jsonPath: .ending.workload}
        - {name: Cause, type: string, jsonPath: .ending.cause.code}
        - {name: Detail, type: string, jsonPath: .ending.cause.detail}
        - {name: Problem, type: string, jsonPath: .problem}
        # An object is reused for a later ending, so its own age would mislead.
        - {name: Age, type: date, jsonPath: .ending.end}
        - {name: Certainty, type: string, jsonPath: .ending.cause.certainty, priority: 1}
        - {name: Outcome, type: string, jsonPath: .ending.outcome, priority: 1}
        - {name: Overran, type: number, jsonPath: .ending.overran.seconds, priority: 1, description: Seconds past its grace.}
        - {name: Node, type: string, jsonPath: .ending.node, priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          description: How one pod ended, if that went wrong, or crishim changed it or would have. `kubectl crishim explain POD` tells it in words.
          required: [ending]
          properties:
            problem:
              type: string
              description: The kind of the gravest thing that went wrong, or `none`.
            logs:
              type: array
              description: The last output of its containers, if the pod asked with `crishim.io/keep-logs` to publish that.
              items: {type: object, x-kubernetes-preserve-unknown-fields: true}
            ending:
              type: object
              description: What `crishim explain -o json` prints. It has no secret and no log line.
              x-kubernetes-preserve-unknown-fields: true
              required: [v, namespace, pod, end]
              properties:
                v: {type: integer, description: The version of this format.}
                namespace: {type: string, description: The pod's namespace.}
                pod: {type: string, description: The pod's name.}
                uid: {type: string, description: The pod's UID.}
                workload: {type: string, description: "Its topmost owner, such as deployment/web."}
                node: {type: string, description: The node that it ran on.}
                end: {type: string, format: date-time, description: When its last container exited.}
                outcome: {type: string, description: "One word on how it went, such as clean, killed or stuck."}
                overran:
                  type: object
                  description: Set if the pod ran past its grace, in time that crishim gave back for a hold.
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    container: {type: string, description: The last container to exit.}
                    seconds: {type: number, description: How long after the grace it exited.}
                    overtimeSeconds: {type: number, description: The time that it was given back.}
                    reason: {type: string, description: "held-for-order, held-for-drain or followed-a-hold."}
                    waitedFor: {type: string, description: The container that an order put before it.}
                    text: {type: string, description: One sentence.}
                cause:
                  type: object
                  description: Why the pod ended. While it runs on, why a container last died.
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    code: {type: string, description: A word that programs may match on.}
                    detail: {type: string, description: "For a deletion, what it was for: rollout, scale-down, drain or autoscaler."}
                    certainty: {type: string, description: "known, probably or unknown."}
                    text: {type: string, description: One sentence.}
