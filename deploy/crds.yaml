# Generated from the policy package by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: prioritypolicies.priorityoperator.dev
spec:
  group: priorityoperator.dev
  scope: Cluster
  names:
    kind: PriorityPolicy
    plural: prioritypolicies
    singular: prioritypolicy
    shortNames:
    - ppol
    categories:
    - priority
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Mode
      type: string
      jsonPath: .spec.mode
    - name: Max priority
      type: integer
      jsonPath: .spec.maxPriority
    - name: Default class
      type: string
      jsonPath: .spec.defaultClass
    - name: Namespaces
      type: integer
      jsonPath: .status.namespaces
    - name: Violations
      type: integer
      jsonPath: .status.violations
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Allowed classes
      type: string
      jsonPath: .spec.allowedClasses
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: Who may use which PriorityClass. Where several policies match, all apply.
        properties:
          spec:
            type: object
            properties:
              mode:
                type: string
                enum:
                - Enforce
                - Warn
                description: Enforce refuses a pod that breaks the policy; Warn only warns.
                default: Enforce
              namespaceSelector:
                type: object
                properties:
                  matchLabels:
                    type: object
                    maxProperties: 32
                    additionalProperties:
                      type: string
                      maxLength: 63
                      x-kubernetes-validations:
                      - rule: self.matches("^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$")
                        message: 'write a label value: up to 63 letters, digits, ''-'', ''_'' and ''.'''
                    x-kubernetes-validations:
                    - rule: self.all(key, key.matches("^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"))
                      message: write a label key, such as tier or example.com/tier
                    description: Labels that must all be present.
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      required:
                      - key
                      - operator
                      properties:
                        key:
                          type: string
                          maxLength: 317
                          description: The label to test.
                          x-kubernetes-validations:
                          - rule: self.matches("^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$")
                            message: write a label key, such as tier or example.com/tier
                        operator:
                          type: string
                          enum:
                          - DoesNotExist
                          - Exists
                          - In
                          - NotIn
                          description: How to test it.
                        values:
                          type: array
                          items:
                            type: string
                            maxLength: 63
                            x-kubernetes-validations:
                            - rule: self.matches("^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$")
                              message: 'write a label value: up to 63 letters, digits, ''-'', ''_'' and ''.'''
                          maxItems: 128
                          description: The values for In and NotIn.
                      x-kubernetes-validations:
                      - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                        message: list values for In and NotIn, and none for Exists and DoesNotExist
                        fieldPath: .values
                    maxItems: 32
                    description: Requirements that must all hold.
                description: 'The namespaces covered. Missing or empty: all.'
              allowedClasses:
                type: array
                items:
                  type: string
                  maxLength: 253
                  x-kubernetes-validations:
                  - rule: self.matches("^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$")
                    message: 'write a PriorityClass name: lower-case letters, digits, ''-'' and ''.'''
                maxItems: 256
                description: 'The classes that pods may name besides the global default. Missing: any. Empty: none.'
              maxPriority:
                type: integer
                minimum: -2147483648
                maximum: 2147483647
                description: 'The highest priority that pods may ask for. Missing: no limit.'
              defaultClass:
                type: string
                maxLength: 253
                x-kubernetes-validations:
                - rule: self.matches("^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$")
                  message: 'write a PriorityClass name: lower-case letters, digits, ''-'' and ''.'''
                description: The class for pods that name none, in place of the global default.
            x-kubernetes-validations:
            - rule: '!(has(self.defaultClass) && has(self.allowedClasses)) || self.defaultClass in self.allowedClasses'
              message: add the default class to allowedClasses, or choose one that is listed there
              fieldPath: .defaultClass
            description: What is asked for.
            default: {}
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
              namespaces:
                type: integer
                description: How many namespaces the policy covers.
              violations:
                type: integer
                description: How many running pods break the policy.
            description: What the operator has seen.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: evictionpolicies.priorityoperator.dev
spec:
  group: priorityoperator.dev
  scope: Cluster
  names:
    kind: EvictionPolicy
    plural: evictionpolicies
    singular: evictionpolicy
    shortNames:
    - epol
    categories:
    - priority
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Mode
      type: string
      jsonPath: .spec.mode
    - name: Wait for
      type: string
      jsonPath: .spec.asPreemptor.waitFor
    - name: Min run time
      type: string
      jsonPath: .spec.asVictim.minRunTime
    - name: Protected
      type: boolean
      jsonPath: .spec.asVictim.protected
    - name: Pods
      type: integer
      jsonPath: .status.pods
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: How room is made for and from the selected pods. Where several policies match, all apply.
        properties:
          spec:
            type: object
            properties:
              mode:
                type: string
                enum:
                - Enforce
                - Observe
                description: Observe plans and records, but evicts nothing for or of the selected pods.
                default: Enforce
              namespaceSelector:
                type: object
                properties:
                  matchLabels:
                    type: object
                    maxProperties: 32
                    additionalProperties:
                      type: string
                      maxLength: 63
                      x-kubernetes-validations:
                      - rule: self.matches("^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$")
                        message: 'write a label value: up to 63 letters, digits, ''-'', ''_'' and ''.'''
                    x-kubernetes-validations:
                    - rule: self.all(key, key.matches("^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"))
                      message: write a label key, such as tier or example.com/tier
                    description: Labels that must all be present.
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      required:
                      - key
                      - operator
                      properties:
                        key:
                          type: string
                          maxLength: 317
                          description: The label to test.
                          x-kubernetes-validations:
                          - rule: self.matches("^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$")
                            message: write a label key, such as tier or example.com/tier
                        operator:
                          type: string
                          enum:
                          - DoesNotExist
                          - Exists
                          - In
                          - NotIn
                          description: How to test it.
                        values:
                          type: array
                          items:
                            type: string
                            maxLength: 63
                            x-kubernetes-validations:
                            - rule: self.matches("^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$")
                              message: 'write a label value: up to 63 letters, digits, ''-'', ''_'' and ''.'''
                          maxItems: 128
                          description: The values for In and NotIn.
                      x-kubernetes-validations:
                      - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                        message: list values for In and NotIn, and none for Exists and DoesNotExist
                        fieldPath: .values
                    maxItems: 32
                    description: Requirements that must all hold.
                description: 'The namespaces covered. Missing or empty: all.'
              podSelector:
                type: object
                properties:
                  matchLabels:
                    type: object
                    maxProperties: 32
                    additionalProperties:
                      type: string
                      maxLength: 63
                      x-kubernetes-validations:
                      - rule: self.matches("^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$")
                        message: 'write a label value: up to 63 letters, digits, ''-'', ''_'' and ''.'''
                    x-kubernetes-validations:
                    - rule: self.all(key, key.matches("^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"))
                      message: write a label key, such as tier or example.com/tier
                    description: Labels that must all be present.
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      required:
                      - key
                      - operator
                      properties:
                        key:
                          type: string
                          maxLength: 317
                          description: The label to test.
                          x-kubernetes-validations:
                          - rule: self.matches("^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$")
                            message: write a label key, such as tier or example.com/tier
                        operator:
                          type: string
                          enum:
                          - DoesNotExist
                          - Exists
                          - In
                          - NotIn
                          description: How to test it.
                        values:
                          type: array
                          items:
                            type: string
                            maxLength: 63
                            x-kubernetes-validations:
                            - rule: self.matches("^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$")
                              message: 'write a label value: up to 63 letters, digits, ''-'', ''_'' and ''.'''
                          maxItems: 128
                          description: The values for In and NotIn.
                      x-kubernetes-validations:
                      - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                        message: list values for In and NotIn, and none for Exists and DoesNotExist
                        fieldPath: .values
                    maxItems: 32
                    description: Requirements that must all hold.
                description: 'The pods covered. Missing or empty: all.'
              asPreemptor:
                type: object
                properties:
                  waitFor:
                    type: string
                    maxLength: 32
                    description: How long a pod must be unschedulable before room is made, so that an autoscaler
                      can act.
                    x-kubernetes-validations:
                    - rule: self.matches("^(([0-9]{1,6}(?:[.][0-9]+)?)(ms|s|m|h))+$")
                      message: write a duration in h, m or s, such as 90s, 30m or 1h30m
                    default: 0s
                  victimsFrom:
                    type: string
                    enum:
                    - AnyNamespace
                    - SameNamespace
                    description: Where victims for the selected pods may come from.
                    default: AnyNamespace
                  overridePDBsAfter:
                    type: string
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: self.matches("^(([0-9]{1,6}(?:[.][0-9]+)?)(ms|s|m|h))+$")
                      message: write a duration in h, m or s, such as 90s, 30m or 1h30m
                    description: 'How long PodDisruptionBudgets alone may block a pod before victims are deleted
                      past them. Missing: for ever. The operator must be installed with the right to delete pods.'
                  moves:
                    type: string
                    enum:
                    - First
                    - Never
                    - WhenBlocked
                    description: 'When pods are moved to make room for the selected ones. WhenBlocked: where nothing
                      else would do, or a service would lose its last replica. First: also before evictions that
                      lose work, if that adds at most 2 minutes. Missing: as other policies say, or else WhenBlocked.'
                  budget:
                    type: object
                    properties:
                      maxEvictions:
                        type: integer
                        minimum: 0
                        maximum: 2147483647
                        description: The most evictions in any one window.
                        default: 50
                      per:
                        type: string
                        maxLength: 32
                        description: The length of the sliding window.
                        x-kubernetes-validations:
                        - rule: self.matches("^(([0-9]{1,6}(?:[.][0-9]+)?)(ms|s|m|h))+$")
                          message: write a duration in h, m or s, such as 90s, 30m or 1h30m
                        default: 5m
                    x-kubernetes-validations:
                    - rule: '!has(self.per) || self.per.matches(''[1-9]'')'
                      message: give a window longer than zero, such as 5m
                      fieldPath: .per
                    description: A cap on evictions for the selected pods.
                description: How room is made for the selected pods.
              asVictim:
                type: object
                properties:
                  minRunTime:
                    type: string
                    maxLength: 32
                    description: How long a pod runs before it can be evicted.
                    x-kubernetes-validations:
                    - rule: self.matches("^(([0-9]{1,6}(?:[.][0-9]+)?)(ms|s|m|h))+$")
                      message: write a duration in h, m or s, such as 90s, 30m or 1h30m
                    default: 0s
                  protected:
                    type: boolean
                    description: Never evict the selected pods.
                  placeholder:
                    type: boolean
                    description: 'The selected pods only hold spare capacity: evicting them loses no work and spends
                      no budget.'
                  movable:
                    type: boolean
                    description: 'True: the selected pods may be moved for a pod of equal priority too, and are
                      evicted first if their replacements cannot start first. False: never. Missing: only a Deployment''s
                      pods, and only for a higher priority.'
                  maxGracePeriod:
                    type: string
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: self.matches("^(([0-9]{1,6}(?:[.][0-9]+)?)(ms|s|m|h))+$")
                      message: write a duration in h, m or s, such as 90s, 30m or 1h30m
                    description: 'The most time to stop that the operator gives the selected pods. Missing: their
                      grace period.'
                  ignorePDBs:
                    type: boolean
                    description: The selected pods' PodDisruptionBudgets shield nothing. The operator must be installed
                      with the right to delete pods.
                x-kubernetes-validations:
                - rule: '!has(self.maxGracePeriod) || self.maxGracePeriod.matches(''[1-9]'')'
                  message: give a period longer than zero, such as 2m
                  fieldPath: .maxGracePeriod
                description: How the selected pods are shielded.
              budget:
                type: object
                properties:
                  maxEvictions:
                    type: integer
                    minimum: 0
                    maximum: 2147483647
                    description: The most evictions in any one window.
                    default: 50
                  per:
                    type: string
                    maxLength: 32
                    description: The length of the sliding window.
                    x-kubernetes-validations:
                    - rule: self.matches("^(([0-9]{1,6}(?:[.][0-9]+)?)(ms|s|m|h))+$")
                      message: write a duration in h, m or s, such as 90s, 30m or 1h30m
                    default: 5m
                x-kubernetes-validations:
                - rule: '!has(self.per) || self.per.matches(''[1-9]'')'
                  message: give a window longer than zero, such as 5m
                  fieldPath: .per
                description: A cap on evictions of the selected pods.
              clusterBudget:
                type: object
                properties:
                  maxEvictions:
                    type: integer
                    minimum: 0
                    maximum: 2147483647
                    description: The most evictions in any one window.
                    default: 50
                  per:
                    type: string
                    maxLength: 32
                    description: The length of the sliding window.
                    x-kubernetes-validations:
                    - rule: self.matches("^(([0-9]{1,6}(?:[.][0-9]+)?)(ms|s|m|h))+$")
                      message: write a duration in h, m or s, such as 90s, 30m or 1h30m
                    default: 5m
                x-kubernetes-validations:
                - rule: '!has(self.per) || self.per.matches(''[1-9]'')'
                  message: give a window longer than zero, such as 5m
                  fieldPath: .per
                description: A cap on all evictions, whatever the selectors. It replaces the default budget, which
                  counts only evictions that have led to no binding.
            description: What is asked for.
            default: {}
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
              pods:
                type: integer
                description: How many running pods the policy covers.
            description: What the operator has seen.
---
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
