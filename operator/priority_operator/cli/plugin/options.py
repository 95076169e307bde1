"""The options that commands share, and how they end."""

from enum import StrEnum
from typing import Annotated

import typer

CLEAN, FINDINGS, ERROR = 0, 1, 2


class Failure(Exception):
    """Ends the command with one line on standard error."""


class Format(StrEnum):
    text = "text"
    json = "json"
    yaml = "yaml"


Kubeconfig = Annotated[str, typer.Option("--kubeconfig", metavar="FILE", help="The kubeconfig to use.")]
Context = Annotated[str, typer.Option("--context", metavar="NAME", help="The kubeconfig context to use.")]
Snapshot = Annotated[
    str,
    typer.Option("--snapshot", metavar="FILE", help="Read saved `kubectl get -o json` or `-o yaml` output."),
]
Namespace = Annotated[
    str, typer.Option("--namespace", "-n", metavar="NAME", help="The namespace, where none is named.")
]
OnlyNamespace = Annotated[
    str, typer.Option("--namespace", "-n", metavar="NAME", help="Report on this namespace only.")
]
AllNamespaces = Annotated[
    bool, typer.Option("--all-namespaces", "-A", help="Report on all namespaces: the default.")
]
Output = Annotated[Format, typer.Option("--output", "-o", help="The output format.")]
Files = Annotated[
    list[str] | None,
    typer.Option("--filename", "-f", metavar="PATH", help="A file, a folder, or - for standard input."),
]
