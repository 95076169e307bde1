"""Runs a scenario in many of the ways that it could go, and says what holds in all of them."""

from collections import defaultdict
from collections.abc import Callable
from typing import Literal, NamedTuple

import msgspec

from priority_operator.analysis.inputs.inventory import WorkloadId
from priority_operator.analysis.move_terms import IN_WORDS
from priority_operator.analysis.simulation.baseline import Baseline
from priority_operator.analysis.simulation.caching_placer import CachingPlacer, NeedsExactPlacer
from priority_operator.analysis.simulation.placer import ExactPlacer
from priority_operator.analysis.simulation.replica import UNPLACED, Fate, Replica
from priority_operator.analysis.simulation.run import SimulationRun
from priority_operator.analysis.simulation.scenario import Scenario
from priority_operator.analysis.simulation.variation import Variation
from priority_operator.policy.classes import LOWEST_VALUE

type Verdict = Literal["fails", "delayed", "unsure", "survives"]
type Answer = Literal["no", "unsure", "yes"]
VERDICTS: tuple[Verdict, ...] = ("fails", "delayed", "unsure", "survives")

# How often a scenario is run. Work is counted and not timed, so that an answer is the same on any machine.
WORK_BUDGET = 12_000  # for one command, in placements of a pod that fits: a few seconds' worth
_FEWEST_RUNS = 4  # before anything is said to survive, whatever that costs
_QUIET_RUNS = 24  # after this many in a row with no new ending, we assume that there is no other
_MOST_RUNS = 5 * _QUIET_RUNS
_WORKLOADS_NAMED = 3  # for each of many scenarios: the highest of those at risk


class Span(NamedTuple):
    least: int
    most: int

    def __str__(self) -> str:
        return f"{self.least:,}" if self.least == self.most else f"{self.least:,}-{self.most:,}"


class WorkloadOutcome(msgspec.Struct, rename="camel", frozen=True):
    """What becomes of one workload."""

    workload: str
    priority: int
    verdict: Verdict
    wanted: int
    running: Span
    pending: Span
    evicted: Span
    delay: int
    why: str
    moved: Span  # by the operator; these are not among the evicted


class Forecast(NamedTuple):
    answer: Answer
    workloads: list[WorkloadOutcome]
    pods: list[Fate]  # of the likeliest run
    evicted: Span
    runs: int
    thorough: bool
    moved: Span


class _Result(NamedTuple):
    """Of one workload in one run. The counts of pods are changes."""

    priority: int = LOWEST_VALUE
    short: int = 0
    gained: int = 0
    pending: int = 0
    evicted: int = 0
    delay: int = 0
    held_up: bool = False
    why: str = ""
    doubt: str = ""
    resized: int = 0
    moved: int = 0


class Forecaster:
    """With `cache_plans`, for many small scenarios, it tells only of the highest workloads at risk."""

    def __init__(
        self,
        baseline: Baseline,
        min_priority: int | None = None,
        namespace: str = "",
        cache_plans: bool = False,
    ) -> None:
        self._baseline, self._prefix = baseline, namespace and f"{namespace}/"
        self._floor = LOWEST_VALUE if min_priority is None else min_priority
        self._running: dict[WorkloadId, int] = {}
        self._exact = ExactPlacer(baseline)
        self._caching = CachingPlacer(ExactPlacer(baseline), self._floor) if cache_plans else None

    def matters(self, priority: int, key: object) -> bool:
        return priority >= self._floor and (not self._prefix or str(key).startswith(self._prefix))

    def forecast(
        self, scenario: Scenario, work: float = WORK_BUDGET, show: Callable[[str], None] = lambda text: None
    ) -> Forecast:
        first, results, thorough = self._sample(scenario, work, show)
        harmed = [
            [
                id
                for id, each in run.items()
                if (each.short or each.held_up or each.doubt) and self.matters(each.priority, id)
            ]
            for run in results
        ]
        ids = list({id: None for run in (harmed if self._caching else results) for id in run})
        if self._caching:
            ids = sorted(ids, key=lambda id: -next(run[id].priority for run in results if id in run))[
                :_WORKLOADS_NAMED
            ]
        outcomes = [self._outcome_of(id, results) for id in ids]
        outcomes.sort(key=lambda each: (VERDICTS.index(each.verdict), -each.priority, each.workload))
        # The answer is no if every run harms some workload, even a different one each time.
        always = all(any(not run[id].doubt for id in ids) for run, ids in zip(results, harmed, strict=True))
        fates = [each.fate for each in first.replicas.values() if _is_affected(each)]
        return Forecast(
            "no" if always else "unsure" if any(harmed) else "yes",
            outcomes,
            sorted(fates, key=lambda each: (-each.priority, each.pod)),
            _span([sum(each.evicted for each in run.values()) for run in results]),
            len(results),
            thorough,
            _span([sum(each.moved for each in run.values()) for run in results]),
        )

    def _sample(
        self, scenario: Scenario, work: float, show: Callable[[str], None]
    ) -> tuple[SimulationRun, list[dict[WorkloadId, _Result]], bool]:
        """The likeliest run, the results of all, and whether these were enough to trust."""
        first, cost = self._play(scenario, 0)
        results = [_results(first)]
        if first.always_ends_alike(self._floor) if self._caching else first.always_ends_alike():
            return first, results, True
        fails = any(each.short and self.matters(each.priority, id) for id, each in results[0].items())
        runs = max(1 if fails else _FEWEST_RUNS, min(_MOST_RUNS, int(work / max(1, cost))))
        endings, newest = set(), 0
        for number in range(1, runs):
            show(f"run {number + 1} of at most {runs}")
            results.append(_results(run := self._play(scenario, number)[0]))
            ending = frozenset(
                (key, each.fate.node, each.fate.evicted_for, each.fate.moved_for)
                for key, each in run.replicas.items()
            )
            if ending not in endings:
                endings.add(ending)
                newest = number
            elif number - newest >= _QUIET_RUNS:
                break
        return first, results, len(results) >= _QUIET_RUNS

    def after(self, scenario: Scenario) -> Baseline:
        """The cluster once the scenario has gone its likeliest way."""
        placer = ExactPlacer(self._baseline)
        scenario.play(run := SimulationRun(self._baseline, placer, Variation(0)))
        return Baseline(
            self._baseline.inventory,
            placer.draft.cluster,
            placer.now,
            self._baseline.origins | {key: each.origin for key, each in run.replicas.items()},
        )

    def _play(self, scenario: Scenario, number: int) -> tuple[SimulationRun, float]:
        if caching := self._caching:
            caching.reset()
            try:
                scenario.play(run := SimulationRun(self._baseline, caching, Variation(number)))
                return run, caching.work
            except NeedsExactPlacer:
                pass
        with self._exact.trial():
            scenario.play(run := SimulationRun(self._baseline, self._exact, Variation(number)))
        return run, self._exact.work

    def _outcome_of(self, id: WorkloadId, runs: list[dict[WorkloadId, _Result]]) -> WorkloadOutcome:
        pods = self._baseline.pods_of[id]
        if (running := self._running.get(id)) is None:
            running = self._running[id] = sum(1 for each in pods if each.node)
        results = [run.get(id) or _Result(pending=len(pods) - running) for run in runs]
        worst = max(
            results, key=lambda each: (each.short, each.held_up, each.evicted, each.moved, each.delay)
        )
        doubt, why = next((each.doubt for each in results if each.doubt), ""), worst.why
        verdict: Verdict = "survives"
        if doubt:
            verdict, why = "unsure", f"{doubt} {why}".strip()
        elif all(each.short for each in results):
            verdict = "fails"
        elif all(each.short or each.held_up for each in results):
            verdict = "delayed"
        elif worst.short or worst.held_up:
            verdict, why = "unsure", f"Timing or a tie decides. At worst: {why}"
        return WorkloadOutcome(
            str(id),
            max(each.priority for each in results),
            verdict,
            len(pods) + worst.resized,
            _span([running + each.gained for each in results]),
            _span([each.pending for each in results]),
            _span([each.evicted for each in results]),
            max(each.delay for each in results),
            why,
            _span([each.moved for each in results]),
        )


def _span(values: list[int]) -> Span:
    return Span(min(values), max(values))


def _is_affected(replica: Replica) -> bool:
    fate = replica.fate
    stays_pending = replica.pending_anyway and fate.outcome == "Pending"
    return bool(fate.outcome) and not stays_pending and (replica.wanted or bool(fate.evicted_by or fate.move))


def _results(run: SimulationRun) -> dict[WorkloadId, _Result]:
    by_workload: defaultdict[WorkloadId, list[Replica]] = defaultdict(list)
    for each in run.replicas.values():
        by_workload[each.origin.workload].append(each)
    results = {}
    for id, replicas in by_workload.items():
        if result := _result(replicas, run.gained.get(id, 0), run.resized.get(id, 0)):
            results[id] = result
    for id, (priority, why) in run.refused.items():
        result = results.get(id) or _Result(
            priority, pending=sum(not each.node for each in run.baseline.pods_of[id])
        )
        results[id] = result._replace(short=max(1, result.short), why=why)
    return results


def _result(replicas: list[Replica], gained: int, resized: int) -> _Result | None:
    affected = [each for each in replicas if _is_affected(each)]
    if not affected and (not resized or replicas[0].model.template.owner_kind in ("DaemonSet", "Node")):
        return None
    # A workload is short only of pods beyond the number that were Pending before the scenario.
    priority, short, pending, evicted, delay = replicas[0].fate.priority, 0, 0, 0, 0
    moved, eviction, move, failed_move = 0, "", "", ""
    unplaced = late = doubt = ""
    for each in replicas:
        if each.wanted:
            short += (each.fate.outcome in UNPLACED) - each.pending_anyway
            pending += each.fate.outcome == "Pending"
            unplaced = unplaced or each.fate.why * (each.fate.outcome in UNPLACED)
    for each in affected:
        priority, delay = max(priority, each.fate.priority), max(delay, each.fate.delay)
        doubt = doubt or each.origin.doubt
        if each.held_up and each.runs and not each.pending_anyway:
            late = late or each.held_up
        if each.fate.evicted_by:
            evicted, eviction = evicted + 1, eviction or eviction_of(each.fate)
        if each.fate.move:
            moved, move = moved + 1, move or move_of(each.fate)
        failed_move = failed_move or each.fate.failed_move
    why = " ".join(filter(None, (eviction, move, failed_move, unplaced if short > 0 else late)))
    return _Result(
        priority, max(0, short), gained, pending, evicted, delay, bool(late), why, doubt, resized, moved
    )


def move_of(fate: Fate) -> str:
    return f"Moved by the operator for {fate.moved_for}, {IN_WORDS[fate.move]}." if fate.move else ""


def eviction_of(fate: Fate) -> str:
    breaking = ", breaking a PDB" if fate.broke_pdb else ""
    return (
        f"Evicted by the {fate.evicted_by.lower()} for {fate.evicted_for}{breaking}."
        if fate.evicted_by
        else ""
    )
