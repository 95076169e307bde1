"""The releases from which users upgrade."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
RELEASE = "a87dcc5"
# What it stored must still open, and the twin test must be able to find its known faults.
FIRST_RELEASE = "11bac97"


def check_out_the_release(folder, commit=RELEASE):
    folder.mkdir(exist_ok=True)
    git = ["git", "-c", f"safe.directory={ROOT}", "-C", ROOT]  # under sudo the checkout is another user's
    if subprocess.run([*git, "cat-file", "-e", commit], capture_output=True).returncode:
        subprocess.run([*git, "fetch", "--quiet", "--unshallow"])
    archive = subprocess.run([*git, "archive", commit], stdout=subprocess.PIPE)
    assert archive.returncode == 0, f"this test needs a git clone that holds commit {commit}"
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def within(part, whole):
    """A newer schema may add defaults to what the release stored."""
    if isinstance(part, dict):
        return all(within(value, whole.get(key)) for key, value in part.items())
    if isinstance(part, list):
        return len(part) == len(whole) and all(map(within, part, whole, strict=True))
    return part == whole
