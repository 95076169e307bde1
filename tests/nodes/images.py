"""Builds the Dockerfile of today and of the last release, and the image that the tests' pods run."""

import os
import resource
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from priority_operator.sandbox.programs import programs
from tests.support.release import RELEASE, ROOT, check_out_the_release

IMAGE, RELEASED_IMAGE = "priority-operator:dev", f"priority-operator:{RELEASE}"
PAUSE = "registry.k8s.io/pause:3.10"

_TRUST = "/etc/ssl/certs/ca-certificates.crt"
# Or buildah would raise them, which not every root may.
_OUR_LIMITS = [
    "--ulimit={}={}:{}".format(name, *resource.getrlimit(limit))
    for name, limit in (("nofile", resource.RLIMIT_NOFILE), ("nproc", resource.RLIMIT_NPROC))
]
_PAUSE = """
FROM scratch
COPY busybox /bin/
RUN ["/bin/busybox", "--install", "-s", "/bin"]
ENTRYPOINT ["sh", "-c", "trap 'exit 0' TERM; sleep inf & wait"]
"""


def build_images(base_archive, runtime):
    """Returns a folder of image archives."""
    folder, tools = Path(tempfile.gettempdir()) / "images", programs("buildah")
    archives, policy = folder / "archives", f"--signature-policy={tools.parent}/etc/containers/policy.json"
    archives.mkdir(parents=True)
    # buildah insists on finding netavark, though the host's network is used.
    settings = folder / "containers.conf"
    helpers = programs("netavark").parent / "lib/podman"
    settings.write_text(
        f'engine.helper_binaries_dir = ["{helpers}"]\nnetwork.network_config_dir = "{folder}"'
    )
    environment = os.environ | {"CONTAINERS_CONF": str(settings)}

    def buildah(*arguments):
        storage = ["--storage-driver=overlay", f"--root={folder}/root", f"--runroot={folder}/run"]
        result = subprocess.run(
            [tools / "buildah", *storage, *arguments], env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    def build(name, context):
        options = ["--isolation=chroot", "--network=host", "--pull=never", "--build-arg=BASE=localhost/base"]
        buildah("build", policy, *options, *_OUR_LIMITS, f"--tag={name}", context)
        full_name = name if "/" in name else f"docker.io/library/{name}"
        buildah("push", policy, name, f"docker-archive:{archives}/{name.split(':')[1]}.tar:{full_name}")

    base = buildah("from", policy, "scratch")
    buildah("add", policy, base, base_archive, "/")
    python = programs(f"python={(ROOT / '.python-version').read_text().strip()}")  # Debian 12's is older
    buildah("copy", policy, base, python.parent, "/usr/local")
    buildah("copy", policy, base, _TRUST, _TRUST)  # so that pip trusts what this machine trusts
    buildah("config", f"--env=PIP_CERT={_TRUST}", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin", base)
    buildah("commit", policy, base, "base")

    (runtime / "bin/Containerfile").write_text(_PAUSE)
    contexts = {IMAGE: ROOT, RELEASED_IMAGE: check_out_the_release(folder / RELEASE), PAUSE: runtime / "bin"}
    with ThreadPoolExecutor() as threads:
        list(threads.map(build, contexts, contexts.values()))
    buildah("rm", "--all")
    buildah("rmi", "--all")
    return archives
