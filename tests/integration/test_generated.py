"""Generated files match their sources, and the workflow is sound."""

import subprocess

from priority_operator.sandbox.programs import programs
from tools.generate import ROOT, generated


def test_nothing_has_drifted_from_its_source():
    stale = [name for name, text in generated().items() if (ROOT / name).read_text() != text]
    assert stale == [], "run `make generate`"


def test_the_workflow_passes_actionlint():
    workflows = list((ROOT / ".github" / "workflows").iterdir())
    result = subprocess.run(
        [programs("actionlint") / "actionlint", *workflows], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (0, "")
