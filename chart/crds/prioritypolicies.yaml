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
