"""The plugin's entry points."""

import os
import signal
import sys
import traceback
from enum import StrEnum
from typing import Any

import typer

from priority_operator.cli.plugin import audit, explain, handover, history, lint, simulate
from priority_operator.cli.plugin.options import ERROR, Failure
from priority_operator.cli.plugin.terminal import note

COMMANDS: dict[str, Any] = {
    "lint": lint.lint,
    "audit": audit.audit,
    "explain": explain.explain,
    "simulate": simulate.simulate,
    "history": history.history,
    "adopt": handover.adopt,
    "release": handover.release,
}
_TAKE_A_VALUE = ("--kubeconfig", "--context", "--namespace", "-n", "--snapshot")

app = typer.Typer(
    help="Check, explain and simulate pod priority. Exits 0 when clean, 1 on findings and 2 on errors.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name, command in COMMANDS.items():
    app.command(name)(command)


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # `| head` is no error
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(_command_first(sys.argv[1:]), prog_name="kubectl priority")
    except Failure as failure:
        note(" ".join(str(failure).split()), "error")
        sys.exit(ERROR)
    except MemoryError:
        os.write(2, b"error: out of memory\n")
        os._exit(ERROR)
    except Exception:  # Python's own status, 1, would read as findings
        traceback.print_exc()
        sys.exit(ERROR)


def _command_first(arguments: list[str]) -> list[str]:
    """kubectl takes its flags on either side of the command."""
    for index, word in enumerate(arguments):
        if word in COMMANDS and (index == 0 or arguments[index - 1] not in _TAKE_A_VALUE):
            return [word, *arguments[:index], *arguments[index + 1 :]]
    return arguments


def complete() -> None:
    """kubectl runs `kubectl_complete-priority` with the words so far, for candidates and a directive."""
    *before, partial = _command_first(sys.argv[1:]) or [""]
    candidates = list(COMMANDS)
    if before and before[0] in COMMANDS:
        group: Any = typer.main.get_command(app)
        parameters = group.commands[before[0]].params
        candidates = [flag for each in parameters for flag in each.opts if partial.startswith("-")]
        for each in parameters:
            if before[-1] in each.opts and isinstance(each.default, StrEnum):
                candidates = list(type(each.default))
    matching = [each for each in candidates if each.startswith(partial)]
    print(*matching, ":4" if matching else ":0", sep="\n")  # 4 means: offer no file names
