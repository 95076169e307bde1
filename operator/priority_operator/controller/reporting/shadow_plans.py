"""Keeps an episode while an Observe policy exists, and has its rounds played. See `analysis/shadow/`."""

import asyncio
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager

from priority_operator.analysis.shadow.episode import Changes, Differences, Episode
from priority_operator.analysis.shadow.rehearsal import rehearse
from priority_operator.controller.context import Context
from priority_operator.controller.reporting.recorder import Recorder
from priority_operator.controller.time_slices import LONG_SLICE, TimeLimit
from priority_operator.controller.waking import observing
from priority_operator.execution.planning import Interrupted
from priority_operator.model.pods import Pod
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.record import Preemption

log = logging.getLogger(__name__)

_CHECK_EVERY = 0.5  # seconds
# Seconds of CPU.
_ONE_DECISION = 3.0  # past that, the pod has no shadow plan
_ONE_NAMESPACE = 2.0  # in a round; its other pods wait for the next
_ONE_ROUND = 10.0  # past that, only namespaces that have had no turn get one
_CPU_SHARE, _CPU_AHEAD = 0.1, 3.0  # of one core for all rounds, and how much of it may be used in advance


class RoundTimer:
    """Bounds a round, and lets its thread run only while `may_run` is set."""

    def __init__(self) -> None:
        self.may_run, self.cancelled = threading.Event(), False
        self.cpu_seconds = 0.0
        self._by_namespace = defaultdict[str, float](float)
        self._deciding = 0.0

    def play(self, view: Cluster, differences: Differences, now: float) -> Changes:
        started = time.thread_time()
        try:
            return rehearse(view, differences, now, self)
        finally:
            self.cpu_seconds = time.thread_time() - started

    def pause(self) -> None:
        if not self.may_run.is_set():
            self.may_run.wait()
        if self.cancelled:
            raise CancelledError

    def has_time(self, namespace: str) -> bool:
        if self._deciding >= _ONE_ROUND:
            return namespace not in self._by_namespace and self._deciding < 2 * _ONE_ROUND
        return self._by_namespace.get(namespace, 0) < _ONE_NAMESPACE

    @contextmanager
    def timing(self, pod: Pod) -> Iterator[Callable[[], None]]:
        started, limit = time.thread_time(), TimeLimit(_ONE_DECISION)

        def check_time() -> None:
            self.pause()
            limit.check()

        try:
            check_time()
            yield check_time
        except CancelledError:
            raise
        except Exception:
            log.exception("Cannot make a shadow plan", extra={"pod": pod.key})
            raise Interrupted from None
        finally:
            spent = time.thread_time() - started
            self._by_namespace[pod.namespace] += spent
            self._deciding += spent


class ShadowPlans:
    def __init__(self, context: Context, recorder: Recorder) -> None:
        self._context, self._cluster, self._recorder = context, context.cluster, recorder
        self._episode: Episode | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="shadow")
        self._paid_until = 0.0

    async def run(self) -> None:
        cluster = self._cluster
        self._policies_changed()
        with (
            observing(self._pod_changed, cluster.pods),
            observing(self._policies_changed, cluster.eviction_policies),
        ):
            while True:
                await asyncio.sleep(_CHECK_EVERY)
                await self._context.cache.fresh.wait()
                if episode := self._episode:
                    await self._advance(episode)

    def scheduler_preempted(self, record: Preemption) -> None:
        if self._episode:
            self._episode.scheduler_preempted(record, time.time())

    def replaces_a_victim(self, pod: Pod) -> bool:
        """Whether the pod exists only because of the scheduler's preemptions in this episode."""
        return self._episode is not None and self._episode.seat_of(pod.uid) not in ("", pod.uid)

    def _policies_changed(self, *_: object) -> None:
        if not any(each.spec.mode == "Observe" for each in self._cluster.eviction_policies.values()):
            self._episode = None
        elif not self._episode:
            self._episode = Episode(self._cluster, time.time())

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if self._episode:
            try:
                self._episode.pod_changed(old, new, time.time())
            except Exception:  # this runs inside the pod watch, which must go on
                log.exception("Cannot follow a pod for shadow plans")

    async def _advance(self, episode: Episode) -> None:
        if time.time() >= max(episode.due_at, self._paid_until - _CPU_AHEAD / _CPU_SHARE):
            try:
                await self._play_round(episode)
                over = episode.is_over(time.time())
            except Exception:  # a report must not end the operator's term
                log.exception("Cannot make shadow plans")
                over = True
        else:
            over = not episode.has_news and episode.is_over(time.time())
        if over and self._episode is episode:
            self._episode = Episode(self._cluster, time.time())

    async def _play_round(self, episode: Episode) -> None:
        """In a thread, on a copy of the view. It queues for time slices, as real decisions do."""
        slices, timer, loop = self._context.time_slices, RoundTimer(), asyncio.get_running_loop()
        async with slices.take():
            now, before = time.time(), episode.begin_round()
            result = loop.run_in_executor(self._thread, timer.play, self._cluster.fork(), before, now)
        try:
            while not result.done():
                async with slices.take():
                    timer.may_run.set()
                    await asyncio.wait([result], timeout=LONG_SLICE)
                    timer.may_run.clear()
        finally:
            result.cancel()
            timer.cancelled = True
            timer.may_run.set()
            self._paid_until = max(self._paid_until, now) + timer.cpu_seconds / _CPU_SHARE
        changes = result.result()
        episode.end_round(before, changes, time.time())
        records = changes.records[::-1]
        while records:
            async with slices.take() as lasts:
                while records and lasts():
                    self._recorder.only_observed(records.pop())
