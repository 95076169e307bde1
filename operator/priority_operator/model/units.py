"""Numbers the groups and Jobs that have running pods, so that their work can be summed in arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from priority_operator.model.arrays import grown
from priority_operator.model.jobs import Job
from priority_operator.model.lifecycle import Lifecycle

_LIMITS = np.dtype(
    [
        ("spare_failures", np.int64),
        ("failures_per_index", np.int64),
        ("working_since", float),
        ("failed", np.int64),
    ]
)


class UnitTable:
    """Keys are "namespace/Kind/name". Number 0 stands for none."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.keys = [""]
        self._users = [0]
        self._unused: list[int] = []
        self._limits = np.zeros(1, _LIMITS)
        self._outdated = {0}

    def __len__(self) -> int:
        return len(self.keys)

    def copy_from(self, other: UnitTable) -> None:
        self.numbers, self.keys = other.numbers.copy(), other.keys.copy()
        self._users, self._unused = other._users.copy(), other._unused.copy()
        self._limits, self._outdated = other._limits.copy(), other._outdated.copy()

    def add(self, lifecycle: Lifecycle) -> None:
        for key in lifecycle.units:
            self.acquire(key)

    def remove(self, lifecycle: Lifecycle) -> None:
        for key in lifecycle.units:
            self.release(key)

    def acquire(self, key: str) -> None:
        if key not in self.numbers:
            if not self._unused:
                self._unused.append(len(self.keys))
                self.keys.append("")
                self._users.append(0)
            number = self.numbers[key] = self._unused.pop()
            self.keys[number] = key
            self._outdated.add(number)
        self._users[self.numbers[key]] += 1

    def release(self, key: str) -> None:
        number = self.numbers[key]
        self._users[number] -= 1
        if not self._users[number]:
            self._unused.append(self.numbers.pop(key))

    def job_changed(self, old: Job | None, new: Job | None) -> None:
        job = new or old
        assert job
        self._outdated.add(self.numbers.get(job.key.replace("/", "/Job/"), 0))

    def job_limits(self, jobs: Mapping[str, Job]) -> NDArray[Any]:
        """The fields of each number's Job. What is no Job, or an unknown one, survives anything."""
        self._limits = grown(self._limits, len(self))
        for number in self._outdated:
            key = self.keys[number].replace("/Job/", "/")
            job = jobs.get(key) or Job(key)
            self._limits[number] = job.spare_failures, job.failures_per_index, job.working_since, job.failed
        self._outdated.clear()
        return self._limits
