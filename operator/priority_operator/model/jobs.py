"""Jobs, reduced to how many evictions each survives."""

from datetime import datetime

import msgspec

from priority_operator.model.store import Json
from priority_operator.model.wire import Named, Wire

UNLIMITED = 2**31
_STOP_CODES = (143, 137)  # of a container that SIGTERM ends, or SIGKILL


class Job(msgspec.Struct, frozen=True, gc=False):
    key: str
    spare_failures: int = UNLIMITED  # negative once it has failed
    failures_per_index: int = UNLIMITED
    working_since: float = 0  # its start, if pods that have succeeded hold a part of its work
    failed: int = 0


class _ExitCodes(Wire, frozen=True):
    operator: str = "In"
    values: tuple[int, ...] = ()


class _Condition(Wire, frozen=True):
    type: str = ""
    status: str = "True"


class _Rule(Wire, frozen=True):
    action: str = "Count"
    on_exit_codes: _ExitCodes | None = None
    on_pod_conditions: tuple[_Condition, ...] | None = None

    def matches_eviction(self, exit_code: int) -> bool:
        if codes := self.on_exit_codes:
            return (exit_code in codes.values) == (codes.operator == "In")
        return _Condition("DisruptionTarget") in (self.on_pod_conditions or ())


class _FailurePolicy(Wire, frozen=True):
    rules: tuple[_Rule, ...] = ()


class _Spec(Wire, frozen=True):
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    pod_failure_policy: _FailurePolicy = _FailurePolicy()


class _Status(Wire, frozen=True):
    failed: int = 0
    succeeded: int = 0
    start_time: datetime | None = None


class _Job(Named, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


def read_job(json: Json) -> Job:
    wire = msgspec.json.decode(json, type=_Job)
    spec, status = wire.spec, wire.status
    since = status.start_time.timestamp() if status.start_time and status.succeeded else 0
    # The exit code is not known beforehand, so the worse of the two usual ones decides.
    actions = {
        next((rule.action for rule in spec.pod_failure_policy.rules if rule.matches_eviction(code)), "Count")
        for code in _STOP_CODES
    }
    if actions == {"Ignore"}:
        return Job(wire.key, working_since=since)
    if actions & {"FailJob", "FailIndex"}:
        return Job(wire.key, 0, working_since=since, failed=status.failed)
    per_index = spec.backoff_limit_per_index
    default_limit = 6 if per_index is None else UNLIMITED
    limit = default_limit if spec.backoff_limit is None else spec.backoff_limit
    return Job(
        wire.key, limit - status.failed, UNLIMITED if per_index is None else per_index, since, status.failed
    )
