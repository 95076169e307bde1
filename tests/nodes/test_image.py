"""What the Dockerfile builds, seen from inside the running pods."""

from tests.support.installed import HOME

LOOK = """
import importlib.util, os
print(os.getuid() != 0, bool(os.statvfs("/").f_flag & os.ST_RDONLY))
print(*(name for name in ("kopf", "rattler", "pytest") if importlib.util.find_spec(name)))
"""


def test_it_runs_without_root_on_a_read_only_image_that_holds_no_test_tools(scene):
    pods = scene.installed.pods()
    seen = [
        scene.kubectl("exec", f"--namespace={HOME}", name, "--", "python", "-c", LOOK).stdout for name in pods
    ]
    assert set(seen) == {"True True\nkopf\n"}
