"""The three CustomResourceDefinitions, from their Python types."""

from priority_operator.policy import record, resources
from priority_operator.policy.fields import GROUP
from tools.schema import schema_of

READY = ("Ready", "string", '.status.conditions[?(@.type=="Ready")].status')
AGE = ("Age", "date", ".metadata.creationTimestamp")
MODE = ("Mode", "string", ".spec.mode")


def definition(kind, short_name, description, spec, status, columns, wide=()):
    spec_schema = schema_of(spec) | {"description": "What is asked for.", "default": {}}
    status_schema = schema_of(status) | {"description": "What the operator has seen."}
    schema = {"type": "object", "description": description}
    schema["properties"] = {"spec": spec_schema, "status": status_schema}
    if kind is record.PREEMPTIONS:
        del spec_schema["default"]
        spec_schema["description"] = "The plan, as it was before the first eviction."
        schema["required"] = ["spec"]
        status_schema["default"] = {}
    version = {
        "name": kind.api_version.partition("/")[2],
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            {"name": name, "type": type_, "jsonPath": path, **({"priority": 1} if is_wide else {})}
            for is_wide, group in enumerate((columns, wide))
            for name, type_, path in group
        ],
        "schema": {"openAPIV3Schema": schema},
    }
    names = {"kind": kind.name, "plural": kind.plural, "singular": kind.name.lower()}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Cluster",
            "names": names | {"shortNames": [short_name], "categories": ["priority"]},
            "versions": [version],
        },
    }


def definitions():
    return [
        definition(
            resources.PRIORITY_POLICIES,
            "ppol",
            "Who may use which PriorityClass. Where several policies match, all apply.",
            resources.PrioritySpec,
            resources.PriorityStatus,
            [
                MODE,
                ("Max priority", "integer", ".spec.maxPriority"),
                ("Default class", "string", ".spec.defaultClass"),
                ("Namespaces", "integer", ".status.namespaces"),
                ("Violations", "integer", ".status.violations"),
                READY,
                AGE,
            ],
            [("Allowed classes", "string", ".spec.allowedClasses")],
        ),
        definition(
            resources.EVICTION_POLICIES,
            "epol",
            "How room is made for and from the selected pods. Where several policies match, all apply.",
            resources.EvictionSpec,
            resources.EvictionStatus,
            [
                MODE,
                ("Wait for", "string", ".spec.asPreemptor.waitFor"),
                ("Min run time", "string", ".spec.asVictim.minRunTime"),
                ("Protected", "boolean", ".spec.asVictim.protected"),
                ("Pods", "integer", ".status.pods"),
                READY,
                AGE,
            ],
        ),
        definition(
            record.PREEMPTIONS,
            "pre",
            "The record of one preemption, by the operator or by kube-scheduler. The operator writes these.",
            record.PreemptionSpec,
            record.PreemptionStatus,
            [
                ("By", "string", ".spec.by"),
                ("Namespace", "string", ".spec.preemptor.namespace"),
                ("Preemptor", "string", ".spec.preemptor.name"),
                ("Node", "string", ".spec.node"),
                ("Victims", "integer", ".spec.victimCount"),
                ("Moves", "integer", ".spec.moveCount"),
                ("Lost work", "number", ".spec.lostWork"),
                ("Outcome", "string", ".status.outcome"),
                AGE,
            ],
            [("Message", "string", ".status.message")],
        ),
    ]
