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
    - name: Moves
      type: integer
      jsonPath: .spec.moveCount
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
                      description: The work lost with it, in node-hours. Of a job's victims, the first bears the
                        job's loss.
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
                      description: It was deleted although that budget allowed no disruption.
                    job:
                      type: string
                      description: The group or Job that stops with it, as Kind/name.
                    failsJob:
                      type: boolean
                      description: Its loss makes its Job fail.
                    placeholder:
                      type: boolean
                      description: It only held spare capacity, and counts against no budget.
                    move:
                      type: object
                      required:
                      - order
                      - fromNode
                      - toNode
                      properties:
                        order:
                          type: string
                          enum:
                          - EvictionFirst
                          - ReplacementFirst
                          description: Whether its replacement is available before it is evicted.
                        fromNode:
                          type: string
                          description: Its node. In a chain of moves, that is not the preemptor's.
                        toNode:
                          type: string
                          description: The place found for its replacement. The scheduler may pick another.
                      description: Set if it is moved, and not only evicted.
                description: The pods chosen for eviction.
              victimCount:
                type: integer
                description: How many victims were chosen.
              moveCount:
                type: integer
                description: How many of those are moved.
              lostWork:
                type: number
                description: The victims' lost work together, in node-hours.
              policies:
                type: array
                items:
                  type: string
                description: The EvictionPolicies that covered the preemptor or a victim.
              preemptorBudgets:
                type: array
                items:
                  type: string
                description: Those of them whose asPreemptor.budget these evictions count against.
              reason:
                type: string
                description: Why this node and these victims.
              shadowOf:
                type: string
                description: For a shadow plan, the record of what the scheduler did instead, if anything.
              group:
                type: string
                description: The preemptor's group, as Kind/name, if room was made for all of it.
              plan:
                type: string
                description: The same in the records of all members of that group's plan.
              members:
                type: integer
                description: 'How many records the plan has: one for each preemptor.'
                default: 1
              shadow:
                type: object
                properties:
                  delaySeconds:
                    type: number
                    description: How long the pod would have waited for a PDB, a policy or moves before it got room.
                  waitsFor:
                    type: string
                    description: If the pod would have been left waiting, why, as a code such as PDB.
                  schedulerWaits:
                    type: boolean
                    description: The scheduler had found no room for the pod by then.
                  movesFirst:
                    type: object
                    properties:
                      victimCount:
                        type: integer
                        description: How many victims that plan has.
                      moveCount:
                        type: integer
                        description: How many of those are moved.
                      lostWork:
                        type: number
                        description: Their lost work together, in node-hours.
                      delaySeconds:
                        type: number
                        description: The pod's delay with that plan.
                    description: 'The plan under `asPreemptor.moves: First`, if any pod could move.'
                description: 'Set in a shadow plan: what adoption would have done. Of several for a pod, the latest
                  counts.'
              forReplacement:
                type: boolean
                description: 'Under Observe: the preemptor replaces an earlier victim. In a shadow plan it is no
                  real pod.'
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
              reason:
                type: string
                description: Why the plan ended, as a code such as RoomTaken.
              message:
                type: string
                description: The outcome, for people.
              evicted:
                type: array
                items:
                  type: string
                description: The UIDs of the victims whose eviction the cluster confirmed.
              unconfirmed:
                type: array
                items:
                  type: string
                description: The UIDs of victims that went unobserved, too long ago to learn by whose hand.
              roomUsed:
                type: boolean
                description: The pod was not bound, but another of equal or higher priority got the room.
              roomNeededUntil:
                type: string
                format: date-time
                description: When the pod, or the one it replaced in a rollout, went, if within 10 minutes of the
                  binding.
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
