"""How much of each ResourceQuota the pods of a simulation use."""

from collections import Counter

from priority_operator.analysis.inputs.pod_details import PodDetails
from priority_operator.analysis.inputs.quotas import Quota
from priority_operator.analysis.simulation.baseline import Baseline
from priority_operator.model.pods import Template


class QuotaUsage:
    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._used: dict[str, dict[str, Counter[str]]] = {}  # by namespace and quota

    def refusal(self, template: Template, details: PodDetails) -> str:
        if not (quotas := self._over(template, details)):
            return ""
        amounts = _amounts(template, details)
        asked_for = sorted({*amounts, *details.unset})
        for quota, used in quotas:
            for name in filter(quota.caps.__contains__, asked_for):
                if name in details.unset:
                    return f"It is refused: ResourceQuota {quota.name} needs each container to set {name}."
                if amounts[name] and used[name] + amounts[name] > quota.caps[name]:
                    return f"It is refused: it would exceed {name} in ResourceQuota {quota.name}."
        return ""

    def charge(self, template: Template, details: PodDetails, sign: int = 1) -> None:
        for _, used in self._over(template, details):
            used.update({name: sign * amount for name, amount in _amounts(template, details).items()})

    def _over(self, template: Template, details: PodDetails) -> list[tuple[Quota, Counter[str]]]:
        namespace = template.namespace
        if not self._baseline.inventory.quotas or not (
            quotas := self._baseline.inventory.quotas_in(namespace)
        ):
            return []
        if namespace not in self._used:
            self._used[namespace] = {each.name: Counter() for each in quotas}
            for pod in self._baseline.pods_in[namespace]:
                self.charge(pod.template, self._baseline.origin(pod).details)
        scopes = _scopes(template, details)
        return [
            (each, self._used[namespace][each.name])
            for each in quotas
            if each.covers(template.class_name, scopes)
        ]


def _amounts(template: Template, details: PodDetails) -> Counter[str]:
    """In thousandths, as the quota's caps."""
    amounts = Counter({"pods": 1000})
    for side, wanted in (("requests", template.requests), ("limits", details.limits)):
        amounts.update(
            {f"{side}.{name}": amount * (1 if name == "cpu" else 1000) for name, amount in wanted.items()}
        )
    return amounts


def _scopes(template: Template, details: PodDetails) -> frozenset[str]:
    sized = {"cpu", "memory"} & {*template.requests, *details.limits}
    terms = (*template.placement.affinity, *template.placement.anti_affinity)
    reaches_out = any(each.namespaces or each.namespace_selector for each in terms)
    scopes = [
        "NotBestEffort" if sized else "BestEffort",
        "Terminating" if details.terminating else "NotTerminating",
    ]
    return frozenset(scopes + ["CrossNamespacePodAffinity"] * reaches_out)
