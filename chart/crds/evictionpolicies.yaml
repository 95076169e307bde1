# Generated from the policy package by `make generate`.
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
