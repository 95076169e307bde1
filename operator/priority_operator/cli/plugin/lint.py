"""`kubectl priority lint`."""

import gc
from enum import StrEnum
from pathlib import PurePath
from typing import Annotated
from urllib.parse import quote

import typer

from priority_operator.analysis.checks.findings import RULES, Finding
from priority_operator.cli.plugin import options
from priority_operator.cli.plugin.files import STDIN, expand, read_bytes
from priority_operator.cli.plugin.options import Failure, Format
from priority_operator.cli.plugin.terminal import dump, inert, note, progress, say


class LintFormat(StrEnum):
    text = "text"
    json = "json"
    yaml = "yaml"
    sarif = "sarif"
    github = "github"


def lint(
    paths: Annotated[
        list[str] | None, typer.Argument(metavar="PATH...", help="Files, folders, or -.")
    ] = None,
    files: options.Files = None,
    live: Annotated[
        bool, typer.Option("--live", help="Also check against the cluster's classes and policies.")
    ] = False,
    output: Annotated[
        LintFormat, typer.Option("--output", "-o", help="The output format.")
    ] = LintFormat.text,
    namespace: options.Namespace = "",
    kubeconfig: options.Kubeconfig = "",
    context: options.Context = "",
) -> None:
    """Check manifests for mistakes in classes, policies and their use."""
    from priority_operator.analysis.inputs.inventory import Inventory
    from priority_operator.analysis.lint.linter import Linter

    names = list(expand([*(paths or ()), *(files or ())]))
    if not names:
        raise Failure(
            "no .yaml, .yml or .json files were given; name files or folders, or - for standard input"
        )
    inventory = Inventory()
    if live:
        from priority_operator.cli.plugin.source import Source

        source = Source(kubeconfig, context)
        inventory, cluster, namespace = source.inventory, source.cluster, namespace or source.namespace
        source.load(cluster.classes, cluster.priority_policies, cluster.namespaces)
    linter, failed = Linter(inventory, namespace or "default"), False
    gc.disable()  # parsed documents hold no cycles
    with progress("Checking") as show:
        for name in names:
            show(name)
            try:
                linter.read("stdin" if name == STDIN else inert(name), read_bytes(name))
            except Failure as failure:
                note(str(failure), "error")
                failed = True
    if live and linter.changes_classes:
        source.load(optional=list(inventory.workloads.values()))
    findings = linter.findings()
    if not (linter.objects or findings or failed):
        raise Failure("the input holds no Kubernetes objects, so nothing was checked")
    _print(findings, output)
    raise typer.Exit(options.ERROR if failed else options.FINDINGS if findings else options.CLEAN)


def _print(findings: list[Finding], output: LintFormat) -> None:
    if output is LintFormat.text:
        for each in findings:
            say(f"{each.file}:{each.line}: {each.message} [{each.rule}]", f"  fix: {each.fix}")
    elif output is LintFormat.github:
        for each in findings:
            place = f"file={_escaped(each.file, ':,')},line={each.line},title={each.rule}"
            say(f"::error {place}::{_escaped(f'{each.message}. Fix: {each.fix}')}")
    elif output is LintFormat.sarif:
        dump(_sarif(findings), Format.json)
    else:
        dump({"findings": findings}, Format(output))


def _escaped(text: str, also: str = "") -> str:
    """As GitHub's workflow commands want it."""
    return text.translate({ord(each): f"%{ord(each):02X}" for each in f"%\r\n{also}"})


def _sarif(findings: list[Finding]) -> object:
    from importlib import metadata

    def result(finding: Finding) -> object:
        uri = quote(PurePath(finding.file).as_posix())
        place = {"artifactLocation": {"uri": uri}, "region": {"startLine": finding.line}}
        return {
            "ruleId": finding.rule,
            "level": "error",
            "message": {"text": f"{finding.message}. Fix: {finding.fix}"},
            "locations": [{"physicalLocation": place}],
        }

    rules = [{"id": rule, "shortDescription": {"text": meaning}} for rule, meaning in RULES.items()]
    driver = {"name": "kubectl-priority", "version": metadata.version("priority-operator"), "rules": rules}
    return {
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "results": list(map(result, findings))}],
    }
