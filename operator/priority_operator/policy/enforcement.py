"""Compares what the PriorityPolicies ask for with what the API server has been given."""

from collections.abc import Iterator
from typing import NamedTuple

from priority_operator.policy import cel
from priority_operator.policy.admission import POD_WEBHOOK, Admission
from priority_operator.policy.cluster import NAME, Cluster
from priority_operator.policy.priority import exempt_namespaces

TOO_LONG, PART_MISSING, NOT_WRITTEN = "TooLong", "AdmissionPartMissing", "NotEnforced"
_SEE_THE_WRITER = f"check the Deployment {NAME}-admission and its log"


class Gap(NamedTuple):
    reason: str
    cause: str
    fix: str


def enforcement_gaps(cluster: Cluster, admission: Admission) -> dict[str, Gap]:
    """Each policy that is not in force as written, or is deleted and still in force, with the first cause."""
    return dict(reversed(list(_gaps(cluster, admission))))


def _gaps(cluster: Cluster, admission: Admission) -> Iterator[tuple[str, Gap]]:
    compiled, missing = cel.compile_policies(cluster, admission), admission.missing_parts()
    for name, cause in compiled.too_long.items():
        yield name, Gap(TOO_LONG, cause, cel.SHORTEN)
    defaulting = [name for name, each in cluster.priority_policies.items() if each.spec.default_class]
    for part, users in (*compiled.rules.items(), (POD_WEBHOOK, defaulting)):
        if part in missing:
            gap = Gap(PART_MISSING, missing[part], "apply the operator's manifests again")
            yield from ((name, gap) for name in users)
    for part, wanted in compiled.rules.items():
        stored = cel.by_policy(admission.validations(part))
        for name in wanted.keys() | stored.keys():
            if name not in cluster.priority_policies:
                yield name, Gap(NOT_WRITTEN, f"it is deleted, but {part} still has its rule", _SEE_THE_WRITER)
            elif wanted.get(name) != stored.get(name):
                yield name, Gap(NOT_WRITTEN, f"{part} has not been brought in line with it", _SEE_THE_WRITER)
    if defaulting and (webhook := admission.webhook(POD_WEBHOOK)):
        skipped = sorted(cel.skipped_namespaces(cluster, webhook) - set(exempt_namespaces(cluster)))
        for name in defaulting:
            covers = cluster.priority_policies[name].covers
            if missed := next((each for each in skipped if covers(cluster.namespace_labels(each), {})), None):
                yield name, Gap(NOT_WRITTEN, f"the pod webhook skips namespace {missed}", _SEE_THE_WRITER)
