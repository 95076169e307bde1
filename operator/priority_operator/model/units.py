"""Numbers the groups and workloads that have running pods, so that their pods can be summed in arrays."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from priority_operator.model.arrays import grown
from priority_operator.model.jobs import Job
from priority_operator.model.lifecycle import Lifecycle

_JOB_FIELDS = np.dtype(
    [
        ("spare_failures", np.int64),
        ("failures_per_index", np.int64),
        ("working_since", float),
        ("failed", np.int64),
        ("stopping", bool),
    ],
    align=True,
)


class UnitTable:
    """A unit is a group or a workload. Keys are "namespace/Kind/name", and number 0 stands for none."""

    def __init__(self) -> None:
        # A group may be named like a workload, so each kind has its own keys.
        self.numbers: dict[str, int] = {}  # of groups
        self.workloads: dict[str, int] = {}
        self.keys = [""]
        self._templates = [0]  # how many templates refer to each number
        self._unused: list[int] = []
        self._jobs = np.zeros(1, _JOB_FIELDS)
        self._outdated = {0}

    def __len__(self) -> int:
        return len(self.keys)

    def copy_from(self, other: UnitTable) -> None:
        self.numbers, self.workloads = other.numbers.copy(), other.workloads.copy()
        self.keys, self._templates = other.keys.copy(), other._templates.copy()
        self._unused, self._jobs = other._unused.copy(), other._jobs.copy()
        self._outdated = other._outdated.copy()

    def add(self, lifecycle: Lifecycle) -> None:
        """For each template, when its first pod runs."""
        for numbers, key in self._units_of(lifecycle):
            if key not in numbers:
                if not self._unused:
                    self._unused.append(len(self.keys))
                    self.keys.append("")
                    self._templates.append(0)
                number = numbers[key] = self._unused.pop()
                self.keys[number] = key
                self._outdated.add(number)
            self._templates[numbers[key]] += 1

    def remove(self, lifecycle: Lifecycle) -> None:
        for numbers, key in self._units_of(lifecycle):
            number = numbers[key]
            self._templates[number] -= 1
            if not self._templates[number]:
                self._unused.append(numbers.pop(key))
                self.keys[number] = ""

    def _units_of(self, lifecycle: Lifecycle) -> Iterator[tuple[dict[str, int], str]]:
        if lifecycle.workload:
            yield self.workloads, lifecycle.workload
        if group := lifecycle.group:
            yield self.numbers, group.key
            if group.part_of:
                yield self.numbers, group.part_of

    def job_changed(self, old: Job | None, new: Job | None) -> None:
        job = new or old
        assert job
        self._outdated.add(self.workloads.get(job.key.replace("/", "/Job/"), 0))

    def jobs(self, jobs: Mapping[str, Job]) -> NDArray[Any]:
        """By number, the fields of its Job. What is no Job, or an unknown one, survives any eviction."""
        self._jobs = grown(self._jobs, len(self))
        for number in self._outdated:
            key = self.keys[number].replace("/Job/", "/")
            job = jobs.get(key) or Job(key)
            self._jobs[number] = (
                job.spare_failures,
                job.failures_per_index,
                job.working_since,
                job.failed,
                job.stopping,
            )
        self._outdated.clear()
        return self._jobs
