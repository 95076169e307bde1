# Generated from the policy package by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: preemptions.priorityoperator.dev
spec:
  group: priorityoperator.dev
  scope: Cluster
  names:
    kind: Preemption
    plural: preemptions
    singular: preemption
    shortNames:
    - pre
    categories:
    - priority
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: By
      type: string
      jsonPath: .spec.by
    - name: Namespace
      type: string
      jsonPath: .spec.preemptor.namespace
    - name: Preemptor
      type: string
      jsonPath: .spec.preemptor.name
    - name: Node
      type: string
      jsonPath: .spec.node
    - name: Victims
      type: integer
      jsonPath: .spec.victimCount
    - name: Lost work
      type: number
      jsonPath: .spec.lostWork
    - name: Outcome
      type: string
      jsonPath: .status.outcome
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: The record of one preemption, by the operator or by kube-scheduler. The operator writes these.
        properties:
          spec:
            type: object
            required:
            - preemptor
            - plannedAt
            properties:
              preemptor:
                type: object
                required:
                - namespace
                - name
                - uid
                properties:
                  namespace:
                    type: string
                    description: The pod's namespace.
                  name:
                    type: string
                    description: The pod's name.
                  uid:
                    type: string
                    description: The pod's UID.
                  owner:
                    type: string
                    description: Its workload as Kind/name; Pod/name if it has no controller.
                  priority:
                    type: integer
                    description: The priority it was admitted with.
                  priorityClassName:
                    type: string
                    description: Its class.
                description: The pod that needed room.
              plannedAt:
                type: string
                format: date-time
                description: When the plan was made.
              by:
                type: string
                enum:
                - Operator
                - Scheduler
                description: Who chose the victims.
                default: Operator
              mode:
                type: string
                enum:
                - Enforce
                - Observe
                description: Observe marks a plan that was only recorded.
                default: Enforce
              node:
                type: string
                description: Where the room was made. Empty if a shadow plan found no way.
              victims:
                type: array
                items:
                  type: object
                  required:
                  - namespace
                  - name
                  - uid
                  properties:
                    namespace:
                      type: string
                      description: The pod's namespace.
                    name:
                      type: string
                      description: The pod's name.
                    uid:
                      type: string
                      description: The pod's UID.
                    owner:
                      type: string
                      description: Its workload as Kind/name; Pod/name if it has no controller.
                    priority:
                      type: integer
                      description: The priority it was admitted with.
                    priorityClassName:
                      type: string
                      description: Its class.
                    lostWork:
                      type: number
                      description: Its largest share of an average node times its run time, in node-hours.
                    policies:
                      type: array
                      items:
                        type: string
                      description: The EvictionPolicies that covered it.
                    pdb:
                      type: string
                      description: The PodDisruptionBudget that covered it.
                    brokePdb:
                      type: boolean
                      description: The scheduler deleted it although that budget allowed no disruption.
                description: The pods chosen for eviction.
              victimCount:
                type: integer
                description: How many victims were chosen.
              lostWork:
                type: number
                description: The victims' lost work together, in node-hours.
              policies:
                type: array
                items:
                  type: string
                description: The EvictionPolicies that covered the preemptor or a victim.
              reason:
                type: string
                description: Why this node and these victims.
              shadowOf:
                type: string
                description: For a shadow plan, the record of what the scheduler did instead.
            description: The plan, as it was before the first eviction.
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                description: The generation that the operator has acted on.
              conditions:
                type: array
                items:
                  type: object
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  properties:
                    type:
                      type: string
                      description: Always Ready.
                    status:
                      type: string
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                      description: Whether the condition holds.
                    reason:
                      type: string
                      description: The cause, in one word.
                    message:
                      type: string
                      description: The cause, for people.
                    lastTransitionTime:
                      type: string
                      format: date-time
                      description: When the status last changed.
                    observedGeneration:
                      type: integer
                      description: The generation that the condition describes.
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
                description: The Ready condition.
              outcome:
                type: string
                enum:
                - Bound
                - BoundElsewhere
                - Failed
                - InProgress
                - Observed
                - Withdrawn
                description: How the plan ended.
                default: InProgress
              message:
                type: string
                description: The outcome, for people.
              evicted:
                type: array
                items:
                  type: string
                description: The UIDs of the victims that were really evicted.
              evictedAt:
                type: string
                format: date-time
                description: When the last victim was evicted.
              finishedAt:
                type: string
                format: date-time
                description: When the outcome was known.
            description: What the operator has seen.
            default: {}
        required:
        - spec
