"""Checks manifests one by one, and then against each other and the cluster."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from priority_operator.analysis.checks.class_rules import class_breaches
from priority_operator.analysis.checks.findings import Finding
from priority_operator.analysis.inputs.admission import Request, checked_against, mismatches
from priority_operator.analysis.inputs.documents import QUOTED_LENGTH, Map, Unreadable, decoded, read_objects
from priority_operator.analysis.inputs.inventory import Inventory, WorkloadId
from priority_operator.analysis.inputs.kubectl_apply import applied
from priority_operator.analysis.inputs.manifests import (
    POD_KINDS,
    Path,
    embedded_pod_specs,
    is_framework,
    is_kind,
    pod_templates,
    template_path,
    without_nulls,
)
from priority_operator.analysis.lint import spelling
from priority_operator.analysis.lint.spelling import Mistake
from priority_operator.model.objects import MANAGED_ANNOTATION, PriorityClass
from priority_operator.model.view import CLASSES, NAMESPACES
from priority_operator.policy import cel
from priority_operator.policy.classes import LOWEST_VALUE, SYSTEM_CLASSES
from priority_operator.policy.gitops import for_git
from priority_operator.policy.policies import PriorityPolicy
from priority_operator.policy.priority import allowance, breaches
from priority_operator.policy.resources import (
    EVICTION_POLICIES,
    PRIORITY_POLICIES,
    EvictionSpec,
    PrioritySpec,
)

_CHECKED_KINDS = (CLASSES, PRIORITY_POLICIES, EVICTION_POLICIES, *POD_KINDS)


class _Use(NamedTuple):
    """A class named by a workload, or by a policy, which has no namespace."""

    file: str
    line: int
    class_name: str
    namespace: str = ""


class Linter:
    """`inventory` holds the live classes, policies and namespaces, if any; the files are laid over them."""

    def __init__(self, inventory: Inventory, namespace: str) -> None:
        self._inventory, self._cluster, self._namespace = inventory, inventory.cluster, namespace
        self._live, self._live_default = dict(self._cluster.classes), self._cluster.global_default
        self._findings: list[Finding] = []
        self._classes: dict[str, tuple[str, Map, PriorityClass]] = {}
        self._broken_classes: set[str] = set()
        self._uses: list[_Use] = []
        self._policies: dict[str, tuple[str, int]] = {}
        self._spelled_out: list[tuple[str, Map]] = []
        self._workloads: set[WorkloadId] = set()
        self.objects = 0

    def read(self, file: str, data: bytes) -> None:
        try:
            text = decoded(data)
        except Unreadable as error:
            self._report(file, [Mistake("unreadable-file", error.line, str(error), "save it as UTF-8")])
            return
        for manifest in read_objects(text):
            self.objects += 1
            if isinstance(manifest, Unreadable):
                self._report(file, [spelling.syntax_mistake(manifest)])
            elif (path := template_path(manifest)) is not None:
                self._workload(file, manifest, path)
            elif is_framework(manifest):
                for each, _ in pod_templates(manifest):
                    self._workload(file, manifest, each)
            elif is_kind(manifest, CLASSES):
                self._class(file, manifest)
            elif is_kind(manifest, PRIORITY_POLICIES):
                self._priority_policy(file, manifest)
            elif is_kind(manifest, EVICTION_POLICIES):
                self._report(file, spelling.policy_mistakes(manifest, EvictionSpec))
            elif is_kind(manifest, NAMESPACES):
                self._namespace_labels(manifest.child("metadata"))
            elif not self._report(file, spelling.kind_mistakes(manifest, _CHECKED_KINDS)):
                for spec in embedded_pod_specs(manifest):
                    self._pod_spec(file, manifest, spec, sound=True)

    @property
    def changes_classes(self) -> bool:
        live = {name: _meaning(each) for name, each in self._live.items()}
        return any(live.get(name) != _meaning(defined) for name, (_, _, defined) in self._classes.items())

    def findings(self) -> list[Finding]:
        self._check_classes()
        self._check_uses()
        self._check_spelled_out()
        self._check_live_workloads()
        for name, cause in cel.too_long(self._cluster).items() if self._policies else ():
            if place := self._policies.get(name):
                self._findings.append(Finding("invalid-policy", cause, cel.SHORTEN, *place))
        return sorted(set(self._findings), key=lambda each: (each.file, each.line, each.rule, each.message))

    def _report(self, file: str, mistakes: Iterable[Mistake]) -> bool:
        found = [
            Finding(mistake.rule, mistake.message, mistake.fix, file, mistake.line) for mistake in mistakes
        ]
        self._findings += found
        return bool(found)

    def _workload(self, file: str, manifest: Map, path: Path) -> None:
        sound = not self._report(file, spelling.workload_mistakes(manifest, path))
        self._pod_spec(file, manifest, spelling.maps_along(manifest, path)[-1], sound)

    def _pod_spec(self, file: str, manifest: Map, spec: Map, sound: bool) -> None:
        metadata, name = manifest.child("metadata"), spec.get("priorityClassName") or ""
        namespace = str(metadata.get("namespace") or self._namespace)
        self._workloads.add(WorkloadId(namespace, f"{manifest['kind']}/{metadata.get('name')}"))
        if isinstance(name, str) and name:
            self._uses.append(_Use(file, spec.line_of("priorityClassName"), name, namespace))
        if isinstance(name, str) and sound and ("priority" in spec or "preemptionPolicy" in spec):
            self._spelled_out.append((file, spec))

    def _class(self, file: str, manifest: Map) -> None:
        """Fields that are reported as invalid are left out, so that the rest can still be checked."""
        mistakes = list(spelling.class_mistakes(manifest))
        self._report(file, mistakes)
        name = str(manifest.child("metadata").get("name"))
        result = applied(self._inventory.stored(CLASSES, name), manifest)
        value, mark = (
            result.get("value"),
            manifest.child("metadata").child("annotations").get(MANAGED_ANNOTATION),
        )
        fields = {
            "metadata": {"name": name, "annotations": {MANAGED_ANNOTATION: str(mark)}},
            "value": value if type(value) is int and abs(value) <= 2**31 else 0,
            "globalDefault": result.get("globalDefault") is True,
            "preemptionPolicy": str(result.get("preemptionPolicy") or "PreemptLowerPriority"),
        }
        defined = msgspec.convert(fields, PriorityClass)
        if mistakes:
            self._broken_classes.add(name)
        first_file, first, earlier = self._classes.setdefault(name, (file, manifest, defined))
        if _meaning(earlier) != _meaning(defined):
            message = f"{name} is defined differently at {first_file}:{first.line}"
            self._report(file, [Mistake("conflicting-class", manifest.line, message, "keep one definition")])
            self._report_breaches(file, manifest, defined, None)

    def _priority_policy(self, file: str, manifest: Map) -> None:
        if self._report(file, spelling.policy_mistakes(manifest, PrioritySpec)):
            return
        policies, spec = self._cluster.priority_policies, manifest.child("spec")
        stored = {"metadata": {"name": manifest["metadata"]["name"]}, "spec": without_nulls(spec)}
        policies.put(policy := policies.read(msgspec.json.encode(stored)))
        self._policies[policy.name] = file, manifest.line
        self._uses += [
            _Use(file, spec.line_of("allowedClasses"), name) for name in policy.spec.allowed_classes or ()
        ]
        if policy.spec.default_class:
            self._uses.append(_Use(file, spec.line_of("defaultClass"), policy.spec.default_class))

    def _namespace_labels(self, metadata: Map) -> None:
        name, namespaces = str(metadata.get("name")), self._cluster.namespaces
        written = {key: str(value) for key, value in metadata.child("labels").items()}
        labels = self._cluster.namespace_labels(name) | written
        namespaces.put(namespaces.read(msgspec.json.encode({"metadata": {"name": name, "labels": labels}})))

    def _check_classes(self) -> None:
        untouched = [each for name, each in self._live.items() if name not in self._classes]
        written = [defined for _, _, defined in self._classes.values()]
        # A class that is the default already comes first, since the server refuses the newcomer.
        candidates = sorted(untouched + written, key=lambda each: not self._was_default(each.name))
        default = next((each for each in candidates if each.global_default), None)
        for name, (file, manifest, defined) in self._classes.items():
            self._report_breaches(file, manifest, defined, default)
            if (live := self._live.get(name)) and name not in self._broken_classes:
                changes = {
                    "value": (str(live.value), str(defined.value)),
                    "preemptionPolicy": (live.preemption_policy, defined.preemption_policy),
                }
                if _is_recreated_from_git(manifest):
                    del changes["preemptionPolicy"]
                fix = (
                    "make a class with a new name, or recreate it; `kubectl priority adopt` does that safely"
                )
                self._report(
                    file,
                    (
                        Mistake(
                            "immutable-field",
                            manifest.line_of(field),
                            f"{field} cannot change from {old} to {new}",
                            fix,
                        )
                        for field, (old, new) in changes.items()
                        if old != new
                    ),
                )
        # One by one, each default would have the view look for the lowest again.
        self._cluster.classes.update({each.name: each for each in written})
        self._cluster.global_default = default

    def _was_default(self, name: str) -> bool:
        return name in self._live and self._live[name].global_default

    def _report_breaches(
        self, file: str, manifest: Map, defined: PriorityClass, default: PriorityClass | None
    ) -> None:
        for breach in class_breaches(defined, default):
            parent = manifest if breach.field in manifest else manifest.child("metadata")
            if breach.rule != "managed-not-never" or defined.name not in self._broken_classes:
                self._report(
                    file, [Mistake(breach.rule, parent.line_of(breach.field), breach.message, breach.fix)]
                )

    def _check_uses(self) -> None:
        values = SYSTEM_CLASSES | {name: each.value for name, each in self._cluster.classes.items()}
        verdicts: dict[tuple[str, str], list[PriorityPolicy]] = {}
        for file, line, name, namespace in self._uses:
            if name not in values:
                fix = "correct the name, or lint the file that defines it too" + (
                    "" if self._live else ", or add --live"
                )
                self._report(
                    file,
                    [
                        Mistake(
                            "unknown-class", line, f"no PriorityClass {name[:QUOTED_LENGTH]} is defined", fix
                        )
                    ],
                )
            if namespace and (namespace, name) not in verdicts:
                broken = breaches(self._cluster, namespace, name, values.get(name, LOWEST_VALUE))
                verdicts[namespace, name] = [each for each in broken if self._surely_covers(each, namespace)]
            for policy in verdicts.get((namespace, name), ()):
                outcome = "refused" if policy.spec.mode == "Enforce" else "warned about"
                where = f"in namespace {namespace[:QUOTED_LENGTH]}"
                message = f"pods of class {name[:QUOTED_LENGTH]} would be {outcome} {where}"
                self._report(file, [Mistake("policy-breach", line, message, allowance(policy))])

    def _check_spelled_out(self) -> None:
        for file, spec in self._spelled_out:
            request = Request.of(spec)
            given = checked_against(self._cluster, request)
            if (value := SYSTEM_CLASSES.get(request.class_name)) and not given:
                given = msgspec.convert(
                    {"metadata": {"name": request.class_name}, "value": value}, PriorityClass
                )
            for each in () if given and given.name in self._broken_classes else mismatches(request, given):
                self._report(
                    file, [Mistake("class-mismatch", spec.line_of(each.field), each.message, each.fix)]
                )

    def _check_live_workloads(self) -> None:
        """Those that the files' classes would leave unable to make pods."""
        for id, request, _ in self._inventory.pod_sources():
            before = self._live.get(request.class_name) if request.class_name else self._live_default
            given = checked_against(self._cluster, request)
            if (
                given
                and given.name in self._classes.keys() - self._broken_classes
                and id not in self._workloads
            ):
                file, manifest = self._classes[given.name][:2]
                for each in set(mismatches(request, given)) - set(mismatches(request, before)):
                    self._report(
                        file, [Mistake("class-mismatch", manifest.line, f"{id}: {each.message}", each.fix)]
                    )

    def _surely_covers(self, policy: PriorityPolicy, namespace: str) -> bool:
        """Of a namespace that is defined nowhere, only the name is known."""
        by_name = all(each.key == "kubernetes.io/metadata.name" for each in policy.namespaces.requirements)
        return by_name or namespace in self._cluster.namespaces


def _is_recreated_from_git(manifest: Map) -> bool:
    """Whether it has a mark by which Argo CD or Flux deletes a class that it cannot patch."""
    written, marks = manifest.child("metadata").child("annotations"), for_git({"metadata": {}})["metadata"]
    return any(mark.partition(",")[0] in str(written.get(key)) for key, mark in marks["annotations"].items())


def _meaning(defined: PriorityClass) -> tuple[object, ...]:
    return defined.value, defined.global_default, defined.preemption_policy, defined.annotated
