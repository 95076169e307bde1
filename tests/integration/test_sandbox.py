"""The demo, and that a sandbox leaves nothing behind."""

import os
import signal
import subprocess
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from tests.support.kube import until
from tests.support.plugin import BIN


def test_the_demo_shows_a_pdb_broken_and_kept_and_one_default_winning(tmp_path):
    environment = os.environ | {"COLUMNS": "140", "KUBECONFIG": str(tmp_path / "config")}
    shown = subprocess.check_output([BIN / "priority-operator", "demo"], text=True, env=environment)
    rows = {cells[1].strip(): cells[2:4] for line in shown.splitlines() if len(cells := line.split("│")) > 3}
    assert [each.split()[0] for each in rows["The database's PDB"]] == ["broken:", "intact:"]
    assert rows["Defaults admitted of 8"][1].strip() == "1, 1, 1, 1, 1"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_process_or_file_outlives_a_sandbox(ending, tmp_path):
    def its_processes():
        found = []
        for command in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                found += [command] if str(tmp_path) in command.read_text(errors="replace") else []
        return found

    command, environment = (
        [BIN / "priority-operator", "sandbox", "--no-operator"],
        os.environ | {"TMPDIR": str(tmp_path)},
    )
    # A test run in the background ignores SIGINT, and its children would inherit that.
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=environment, preexec_fn=interruptible
    ) as sandbox:
        assert "The sandbox is up" in sandbox.stdout.readline()
        assert len(its_processes()) >= 5
        sandbox.send_signal(ending)
    until(lambda: not its_processes() and not list(tmp_path.iterdir()))
