"""Manifests as people paste them from tutorials."""


def priority_class(*lines):
    return "\n".join(
        ["apiVersion: scheduling.k8s.io/v1", "kind: PriorityClass", "metadata: {name: high}", *lines, ""]
    )


def _pod(*lines):
    head = [
        "apiVersion: v1",
        "kind: Pod",
        "metadata: {name: high}",
        "spec:",
        "  containers:",
        "  - name: a",
        "    image: a",
    ]
    return "\n".join([*head, *lines, ""])


# With the line, the rule and a part of the fix.
MISTAKES = [
    (priority_class("preemptionPolicy: never"), 4, "invalid-value", "write Never"),
    (priority_class("preeptionPolicy: Never"), 4, "unknown-field", "write preemptionPolicy"),
    (_pod("priorityClassName: x"), 8, "misplaced-field", "spec.priorityClassName"),
    (_pod("    priorityClassName: x"), 8, "misplaced-field", "spec.priorityClassName"),
    (_pod("  priorityClasName: x"), 8, "unknown-field", "write priorityClassName"),
    (priority_class('description: "text"', "  globalDefault: true"), 5, "misplaced-field", "top level"),
    (priority_class("description: text", "  globalDefault: true"), 5, "misplaced-field", "top level"),
    (priority_class("description:", "  globalDefault: true"), 5, "misplaced-field", "top level"),
    (priority_class("globalDefault: true  // note"), 4, "invalid-value", "with #"),
    (priority_class("value: 1.5e9"), 4, "value-too-high", "at most 1000000000"),
    (priority_class('value: "1000"'), 4, "invalid-value", "such as 1000"),
    (priority_class("value: 1,000,000"), 4, "invalid-value", "such as 1000000"),
    (priority_class("value: 4294967296"), 4, "invalid-value", "to 1000000000"),
    (priority_class("value: 1:30"), 4, "invalid-value", "digits alone"),
    (priority_class().replace("PriorityClass", "PriorityClas"), 1, "invalid-value", "kind: PriorityClass"),
    (priority_class().replace("scheduling.k8s.io/", ""), 1, "invalid-value", "scheduling.k8s.io/v1"),
    (priority_class().replace("/v1", "/v1beta1"), 1, "invalid-value", "scheduling.k8s.io/v1 and"),
    (_pod().replace("Pod", "pod"), 1, "invalid-value", "kind: Pod"),
    (_pod().replace("apiVersion", "apiversion"), 1, "invalid-value", "apiVersion: v1"),
    (_pod("  priority: 1000"), 8, "class-mismatch", "remove priority"),
    (_pod("  preemptionPolicy: Never"), 8, "class-mismatch", "remove preemptionPolicy"),
    (_pod("  priority: high"), 8, "invalid-value", "digits alone"),
]

# kubectl accepts these, but does not do what was meant.
MISREAD = [
    (priority_class("value: 1", "value: 2"), 5, "repeated-key", "keep one"),
    (priority_class("value: 1") + priority_class("value: 2"), 5, "repeated-key", "---"),
    (priority_class("description: |", "  text", "  globalDefault: true"), 6, "misplaced-field", "top level"),
]

# With what the API server then stores.
ACCEPTED = [
    (priority_class("value: 1e9"), {"value": 1_000_000_000}),
    (priority_class("value: 1_000"), {"value": 1000}),
    (priority_class("value: 010"), {"value": 8}),
    (priority_class("value: 0x10"), {"value": 16}),
    (priority_class("value: +5.0"), {"value": 5}),
    (priority_class("globalDefault: yes"), {"globalDefault": True}),
    (priority_class("globalDefault: n", "value: -2000000000"), {"value": -2_000_000_000}),
    (priority_class("description: \u201cfor the shop\u201d"), {"description": "\u201cfor the shop\u201d"}),
    (priority_class("description: 高優先度 — важно 🙂"), {"description": "高優先度 — важно 🙂"}),
]
