"""Child processes that cannot outlive us, however we end."""

import itertools
import random
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from priority_operator.sandbox.programs import SandboxError

# It leads a process group, and waits on a pipe that closes when we exit or are killed.
_KEEPER = 'trap "" TERM INT HUP; read _; rm -rf "$0"; kill -KILL 0'
_START_TIMEOUT = 120  # seconds; a server takes a few, but far longer on a busy machine
_POLL = 0.05  # seconds
_LOG_LINES = 15  # shown when a server does not start
# Below the kernel's range for outgoing connections.
# They go round in turn, so that no port is handed out twice before its server has taken it.
_ports = itertools.cycle(random.SystemRandom().sample(range(10_000, 30_000), 2000))


class Processes:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="priority-sandbox-"))
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self._keeper = subprocess.Popen(
            ["sh", "-c", _KEEPER, self.folder], stdin=subprocess.PIPE, process_group=0
        )

    def start(self, name: str, *command: str | Path) -> subprocess.Popen[bytes]:
        with self.log(name).open("ab") as log:
            self.running[name] = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=self._keeper.pid
            )
        return self.running[name]

    def log(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def kill(self, name: str) -> None:
        if process := self.running.pop(name, None):
            process.kill()
            process.wait()

    def wait_until[T](self, name: str, ready: Callable[[], T | None], timeout: float = _START_TIMEOUT) -> T:
        deadline = time.monotonic() + timeout
        while not (result := ready()):
            if self.running[name].poll() is not None or time.monotonic() > deadline:
                tail = "\n".join(self.log(name).read_text(errors="replace").splitlines()[-_LOG_LINES:])
                raise SandboxError(f"{name} did not become ready. Its log ends:\n{tail}")
            time.sleep(_POLL)
        return result

    def close(self) -> None:
        for name in list(self.running):
            self.kill(name)
        shutil.rmtree(self.folder, ignore_errors=True)
        self._keeper.kill()
        self._keeper.communicate()


def free_port() -> int:
    """From below the ephemeral range, so that no outgoing connection takes it before its server does."""
    while True:
        port = next(_ports)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
