"""Debian's packages, as archives in the user's cache. None is installed, so no service starts on the host."""

import os
import subprocess
import tempfile
from pathlib import Path

from priority_operator.sandbox.programs import cache_folder

SUITE = "bookworm"


def root_file_system():
    """An archive. With Python added it stands in for the Dockerfile's base, so no registry is needed."""
    return _archive("essential", "libstdc++6")


def container_runtime():
    """A folder that any user can read, with containerd, runc, the CNI plugins and a static busybox."""
    archive = _archive("extract", "containerd", "containernetworking-plugins", "busybox-static")
    folder = Path(tempfile.gettempdir()) / "runtime"
    folder.mkdir()
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    return folder


def _archive(variant, *packages):
    archive = cache_folder() / f"{SUITE}-{'+'.join(packages)}.tar"
    if not archive.exists():
        partial = archive.with_suffix(".partial")
        options = [f"--variant={variant}", f"--include={','.join(packages)}", '--aptopt=Acquire::Retries "5"']
        options += [f"--dpkgopt=path-exclude=/usr/share/{each}/*" for each in ("doc", "locale", "info")]
        mirror = os.environ.get("DEBIAN_MIRROR", "http://deb.debian.org/debian")
        result = subprocess.run(
            ["mmdebstrap", "--format=tar", *options, SUITE, partial, mirror], capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        partial.rename(archive)
    return archive
