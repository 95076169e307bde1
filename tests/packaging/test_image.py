"""Builds the Dockerfile on a local base, and runs it as the Deployment would.

Needs root, and Debian's buildah and debootstrap.
"""

import ssl
import subprocess
from pathlib import Path

import pytest

from priority_operator.sandbox.control_plane import Sandbox, fetch
from priority_operator.sandbox.install import install
from priority_operator.sandbox.objects import priority_class
from tests.support.kube import until
from tests.support.scene import Scene

ROOT = Path(__file__).parents[2]
HOME = "priority-operator"


@pytest.mark.timeout(1200)
def test_the_image_makes_room_with_the_deployments_command_user_and_credentials(tmp_path):
    buildah = [
        "buildah",
        "--storage-driver=vfs",
        f"--root={tmp_path}/root",
        f"--runroot={tmp_path}/run",
    ]

    def run(*arguments):
        return subprocess.run(
            [*buildah, *arguments], check=True, stdout=subprocess.PIPE, text=True
        ).stdout.strip()

    base = run("from", "scratch")
    root = Path(run("mount", base))
    subprocess.run(
        ["debootstrap", "--variant=minbase", "--include=python3-venv", "bookworm", root], check=True
    )
    # So that pip trusts what this machine trusts.
    (root / "etc/trusted.pem").write_bytes(Path(ssl.get_default_verify_paths().cafile).read_bytes())
    (root / "etc/pip.conf").write_text("[global]\ncert = /etc/trusted.pem\n")
    run("commit", base, "local-base")
    run(
        "build",
        "--isolation=chroot",
        "--pull=never",
        "--build-arg=BASE=localhost/local-base",
        "--tag=operator",
        ROOT,
    )
    container = run("from", "--pull=never", "localhost/operator")
    libraries = {
        each.name for each in Path(run("mount", container)).glob("opt/operator/lib/*/site-packages/*")
    }
    assert libraries & {"kopf", "rattler", "pytest"} == {"kopf"}
    run_as_deployed(buildah, container, Path(run("mount", container)))


def run_as_deployed(buildah, container, root):
    """The Deployment's command listens on all addresses, so no other operator may be running here."""
    with Sandbox() as sandbox:
        sandbox.start()
        install(sandbox)
        scene = Scene(sandbox.kubeconfig, sandbox.programs / "kubectl").begin()
        pod = scene.get("Deployment", HOME, HOME)["spec"]["template"]["spec"]
        account = root / "run/secrets/kubernetes.io/serviceaccount"
        account.mkdir(parents=True, exist_ok=True)
        (account / "token").write_text(sandbox.kubectl("create", "token", HOME, "-n", HOME).strip())
        (account / "ca.crt").write_bytes(sandbox.ca_file.read_bytes())
        (account / "namespace").write_text(HOME)
        environment = {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": sandbox.port,
            "POD_NAMESPACE": HOME,
        }
        sandbox.processes.start(
            "image",
            *(*buildah, "run", "--isolation=chroot", f"--user={pod['securityContext']['runAsUser']}"),
            *(f"--env={name}={value}" for name, value in environment.items()),
            *(container, "--", *pod["containers"][0]["command"]),
        )
        sandbox.processes.wait_until("image", lambda: fetch("http://127.0.0.1:8080/readyz"))
        scene.run("low", "p1", 4, scene.node())
        scene.submit("urgent", "m6", 4)
        scene.running("urgent")
        assert scene.evicted() == ["low"]
        until(lambda: scene.admits(priority_class("default", 1, globalDefault=True)))
        sandbox.processes.running["image"].terminate()
        until(lambda: not fetch("http://127.0.0.1:8080/healthz"))
