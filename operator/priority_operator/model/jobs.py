"""Jobs, reduced to how many pods each runs and how many evictions it survives."""

from datetime import datetime

import msgspec

from priority_operator.model.store import Json
from priority_operator.model.wire import Named, Wire

UNLIMITED = 2**31  # above any count, since Kubernetes keeps those in 32 bits
_DEFAULT_BACKOFF_LIMIT = 6  # Kubernetes' own, for a Job from a file
_ENDED = ("Failed", "FailureTarget", "Complete", "SuccessCriteriaMet")
_STOP_CODES = (143, 137)  # of a container that SIGTERM ends, or SIGKILL


class Job(msgspec.Struct, frozen=True, gc=False):
    key: str
    spare_failures: int = UNLIMITED  # negative once it has failed
    failures_per_index: int = UNLIMITED
    working_since: float = 0  # its start, if pods that have succeeded hold a part of its work
    failed: int = 0
    pods: int = 0  # how many it still wants to run at once
    stopping: bool = False  # suspended, deleted or ended: its pods go whatever we do


class _ExitCodes(Wire, frozen=True):
    operator: str = "In"
    values: tuple[int, ...] | None = None


class _Condition(Wire, frozen=True):
    type: str = ""
    status: str = "True"


class _Rule(Wire, frozen=True):
    action: str = "Count"
    on_exit_codes: _ExitCodes | None = None
    on_pod_conditions: tuple[_Condition, ...] | None = None

    def matches_eviction(self, exit_code: int) -> bool:
        if codes := self.on_exit_codes:
            return (exit_code in (codes.values or ())) == (codes.operator == "In")
        return _Condition("DisruptionTarget") in (self.on_pod_conditions or ())


class _FailurePolicy(Wire, frozen=True):
    rules: tuple[_Rule, ...] | None = None  # the API server stores an empty list as null


class _Spec(Wire, frozen=True):
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    pod_failure_policy: _FailurePolicy = _FailurePolicy()


class _Status(Wire, frozen=True):
    failed: int = 0
    succeeded: int = 0
    start_time: datetime | None = None
    conditions: tuple[_Condition, ...] = ()


class _Job(Named, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


def read_job(json: Json) -> Job:
    wire = msgspec.json.decode(json, type=_Job)
    spec, status = wire.spec, wire.status
    spare_failures, failures_per_index, failed = _failure_limits(spec, status.failed)
    left = spec.parallelism if spec.completions is None else spec.completions
    ended = any(_Condition(type) in status.conditions for type in _ENDED)
    return Job(
        wire.key,
        spare_failures,
        failures_per_index,
        working_since=status.start_time.timestamp() if status.start_time and status.succeeded else 0,
        failed=failed,
        pods=max(0, min(spec.parallelism, left - status.succeeded)),
        stopping=spec.suspend or ended or wire.metadata.deletion_timestamp is not None,
    )


def _failure_limits(spec: _Spec, failed: int) -> tuple[int, int, int]:
    """The evictions that the Job and each index survive, and the failures that count towards the first."""
    rules = spec.pod_failure_policy.rules or ()
    # The exit code is not known beforehand, so the worse of the two usual ones decides.
    actions = {
        next((rule.action for rule in rules if rule.matches_eviction(code)), "Count") for code in _STOP_CODES
    }
    if actions == {"Ignore"}:
        return UNLIMITED, UNLIMITED, 0
    if actions & {"FailJob", "FailIndex"}:
        return 0, UNLIMITED, failed
    per_index = spec.backoff_limit_per_index
    default_limit = _DEFAULT_BACKOFF_LIMIT if per_index is None else UNLIMITED
    limit = default_limit if spec.backoff_limit is None else spec.backoff_limit
    return limit - failed, UNLIMITED if per_index is None else per_index, failed
