"""The parent's handle on its selector process."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from weakref import finalize

import msgspec

from priority_operator.model.devices.selection import Selected, Selection, Span
from priority_operator.selector_process import limits
from priority_operator.selector_process.messages import Job, NewSpan, Report, receive, send, unpacked

# The child limits its jobs itself. This is for one that is stopped, or gets no CPU.
_SILENCE_SECONDS = 10.0


class Child:
    """Starts the process on first use, and again after a failure. One thread at a time may use it."""

    def __init__(self) -> None:
        self._process: _Process | None = None

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.end()

    def take_turn(self, selection: Selection, spans: list[Span], newest: int) -> float:
        """Evaluates a selection on some more spans, and returns the CPU seconds that this took.

        `newest` is the highest serial that has been given out. Raises OSError if the process fails.
        """
        if not self._process or self._process.parent != os.getpid():  # the plugin's workers are forks
            self._process = _Process()
        old = selection.selected
        try:
            report = self._process.run(selection.expressions, old.up_to, spans)
        except OSError:
            self.stop()
            raise
        done = all(span.serial <= report.up_to for span in spans[-1:])
        selection.cpu_seconds = 0 if done else selection.cpu_seconds + report.cpu_seconds
        if report.unusable:
            selection.selected = Selected(error=report.error, unusable=True)
        elif selection.cpu_seconds > limits.PASS_SECONDS:
            selection.selected = Selected(error=limits.TOO_SLOW, unusable=True)
        else:
            others = ~unpacked(report.evaluated)  # the numbers of a slice that has gone are used again
            selection.selected = Selected(
                newest if done else report.up_to,
                old.devices & others | unpacked(report.selected),
                old.failed & others | unpacked(report.failed),
                report.error or old.error,
            )
        return report.cpu_seconds


class _Process:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_SILENCE_SECONDS)
        with theirs:
            # In a session of its own, it gets no Ctrl-C, and can be ended together with its fork.
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "priority_operator.selector_process"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        self.pid, self.parent = process.pid, os.getpid()
        self.end = finalize(self, _end, process, self._socket, self.parent)
        self._serials: set[int] = set()  # of the spans that it holds

    def run(self, expressions: tuple[str, ...], after: int, spans: list[Span]) -> Report:
        added = [
            NewSpan(span.serial, span.first, msgspec.Raw(msgspec.msgpack.encode(span.devices)))
            for span in spans
            if span.serial not in self._serials
        ]
        before, self._serials = self._serials, {span.serial for span in spans}
        send(self._socket, Job(expressions, after, added, list(before - self._serials)))
        return receive(self._socket, Report)


def _end(process: subprocess.Popen[bytes], ours: socket.socket, parent: int) -> None:
    ours.close()
    if os.getpid() == parent:
        with suppress(ProcessLookupError, PermissionError):  # it has ended already
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
