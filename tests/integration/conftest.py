"""Each test worker keeps one sandbox with the operator running. Tests that disturb it start their own."""

from contextlib import ExitStack

import pytest

from priority_operator.sandbox.control_plane import Options, Sandbox
from priority_operator.sandbox.install import DEPLOY, Replica, install
from tests.support.existing import EXISTING, existing_scene
from tests.support.proxy import FaultyApi
from tests.support.scene import Scene


def scene_on(sandbox):
    scene = Scene(sandbox.kubeconfig, sandbox.programs / "kubectl").begin()
    scene.sandbox = sandbox
    return scene


@pytest.fixture(scope="session")
def shared():
    with Sandbox() as sandbox:
        sandbox.start()
        install(sandbox)
        sandbox.operator = Replica(sandbox)
        sandbox.operator.start()
        sandbox.operator.wait_until_leading()
        yield sandbox


@pytest.fixture
def scene(request):
    if EXISTING:
        with existing_scene() as scene:
            yield scene
        return
    sandbox = request.getfixturevalue("shared")
    scene, logged = scene_on(sandbox), len(sandbox.operator.log)
    scene.operator = sandbox.operator
    yield scene
    log = sandbox.operator.log[logged:]
    print(log)
    scene.end()
    assert sandbox.operator.process.poll() is None
    assert "Traceback" not in log


@pytest.fixture
def private():
    """Starts a sandbox for this test alone, with the manifests applied but no operator running."""
    with ExitStack() as stack:

        def start(installed=True, stored=(), **options):
            sandbox = stack.enter_context(Sandbox(Options(**options)))
            stack.callback(lambda: [print(log.read_text()) for log in sandbox.folder.glob("operator*.log")])
            sandbox.start(stored)
            if installed:
                install(sandbox)
            return scene_on(sandbox)

        yield start


@pytest.fixture(scope="session")
def spare():
    with Sandbox() as sandbox:
        sandbox.start()
        install(sandbox)
        yield sandbox


@pytest.fixture
def shaky(spare):
    """A scene whose operator is its own, and reaches the API server through `scene.api`, which can fail."""
    scene = scene_on(spare)
    with FaultyApi(spare) as scene.api:
        scene.operator = Replica(spare, f"operator-{scene.namespace}", server=scene.api.url)
        scene.free_the_lease()
        scene.operator.start()
        scene.operator.wait_until_leading()
        yield scene
        for name in [each for each in spare.processes.running if each.startswith("operator")]:
            spare.processes.kill(name)
    print(scene.operator.log)
    scene.end()
    spare.kubectl("apply", "-f", DEPLOY / "rbac.yaml")
    assert "Traceback" not in scene.operator.log
