"""The last release, from which users upgrade."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
RELEASE = "11bac97"


def check_out_the_release(folder):
    folder.mkdir(exist_ok=True)
    git = ["git", "-c", f"safe.directory={ROOT}", "-C", ROOT]  # under sudo the checkout is another user's
    if subprocess.run([*git, "cat-file", "-e", RELEASE], capture_output=True).returncode:
        subprocess.run([*git, "fetch", "--quiet", "--unshallow"])
    archive = subprocess.run([*git, "archive", RELEASE], stdout=subprocess.PIPE)
    assert archive.returncode == 0, f"this test needs a git clone that holds commit {RELEASE}"
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def within(part, whole):
    """A newer schema may add defaults to what the release stored."""
    if isinstance(part, dict):
        return all(within(value, whole.get(key)) for key, value in part.items())
    if isinstance(part, list):
        return len(part) == len(whole) and all(map(within, part, whole, strict=True))
    return part == whole
