"""The child. It holds the cluster's devices, and forks once for each job.

So a selector that passes a limit ends only that fork, and whatever a job compiles or allocates goes with it.
The child ends when its parent's end of the socket closes, which it also does if the parent is killed.
"""

import gc
import os
import resource
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec

from priority_operator.model.devices.attributes import Attribute, Properties
from priority_operator.model.devices.cel_selector import Selector, SelectorError, select
from priority_operator.selector_process import limits
from priority_operator.selector_process.messages import Job, Report, packed, receive, send

Spans = dict[int, tuple[int, list[Properties]]]  # by serial: the number of the first device, and the devices
_decode_devices = msgspec.msgpack.Decoder(list[Properties]).decode


def serve(parent: socket.socket) -> None:
    gc.disable()  # a collection in a fork would copy every page
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    Selector("device.driver == ''").answer(Properties("", {}, {}))  # or each fork would set the library up
    spans: Spans = {}
    while True:
        job = receive(parent, Job)
        _update(spans, job)
        if not (fork := os.fork()):
            _run_limited(parent, job, spans)
        _, status, usage = os.wait4(fork, 0)
        ending = os.waitstatus_to_exitcode(status)
        if ending == -signal.SIGKILL:  # no fault of the selector's, so the parent should try again
            return
        if ending:
            error = limits.TOO_SLOW if -ending in (signal.SIGVTALRM, signal.SIGPROF) else limits.TOO_LARGE
            send(parent, Report(usage.ru_utime + usage.ru_stime, error=error, unusable=True))


def _update(spans: Spans, job: Job) -> None:
    for serial in job.removed:
        del spans[serial]
    shared: dict[Attribute, Attribute] = {}
    for span in job.added:
        devices = _decode_devices(span.devices)
        spans[span.serial] = span.first, devices
        for device in devices:
            for name, value in device.attributes.items():
                device.attributes[name] = shared.setdefault(value, value)


def _run_limited(parent: socket.socket, job: Job, spans: Spans) -> NoReturn:
    try:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # the library aborts with a message
        with suppress(FileNotFoundError):  # macOS has neither this file nor the limit: there, time bounds it
            mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (mapped + limits.MEMORY_BYTES,) * 2)
        report = _evaluate(job, spans)
        _set_timers(0, 0)
        send(parent, report)
        os._exit(0)
    finally:
        os._exit(1)


def _set_timers(own: float = limits.SLICE_SECONDS, in_all: float = limits.SLICE_SECONDS_WITH_KERNEL) -> None:
    """Their signals end the process, even in C++."""
    signal.setitimer(signal.ITIMER_VIRTUAL, own)
    signal.setitimer(signal.ITIMER_PROF, in_all)


def _evaluate(job: Job, spans: Spans) -> Report:
    started = time.process_time()
    _set_timers()
    try:
        selectors = [Selector(each) for each in job.expressions]
    except SelectorError as problem:
        return Report(time.process_time() - started, error=str(problem), unusable=True)
    up_to, evaluated, selected, failed, error = job.after, 0, 0, 0, ""
    for up_to in sorted(serial for serial in spans if serial > job.after):
        first, devices = spans[up_to]
        _set_timers()
        selected_here, failed_here, error_here = select(selectors, devices)
        evaluated |= (1 << len(devices)) - 1 << first
        selected |= selected_here << first
        failed |= failed_here << first
        error = error or error_here
        if time.process_time() - started > limits.TURN_SECONDS:
            break
    seconds = time.process_time() - started
    return Report(seconds, up_to, packed(evaluated), packed(selected), packed(failed), error)


with suppress(ConnectionError):
    serve(socket.socket(fileno=sys.stdin.fileno()))
