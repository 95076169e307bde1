"""Builds the images, starts real nodes, installs the operator, and hands the cluster to pytest."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from priority_operator.sandbox.install import DEPLOY
from priority_operator.sandbox.programs import default_version, kubernetes_programs
from tests.nodes import debian
from tests.nodes.cluster import RealCluster
from tests.nodes.images import build_images
from tests.support.installed import Installed
from tests.support.kube import Kube

STARTED = time.monotonic()


def say(step):
    print(f"{time.monotonic() - STARTED:4.0f} s  {step}", flush=True)


def run_tests(cluster, arguments):
    environment = os.environ | {
        "PRIORITY_TEST_KUBECONFIG": str(cluster.kubeconfig),
        "PATH": f"{cluster.programs}:{os.environ['PATH']}",
    }
    # No cache, which would be root's. And few failures, since each waits out its timeout.
    options = ["-p", "no:cacheprovider", "--maxfail=3", *arguments]
    command = [sys.executable, "-m", "pytest", "tests/integration", "tests/nodes", *options]
    pytest = subprocess.Popen(command, env=environment)
    while pytest.poll() is None:
        if ended := cluster.ended():
            say(f"Part of the cluster has ended: {', '.join(ended)}")
            return False
        time.sleep(0.5)
    return pytest.returncode == 0


def main(arguments):
    say("Fetching Debian and Kubernetes")
    with ThreadPoolExecutor() as threads:
        base, runtime = threads.submit(debian.root_file_system), threads.submit(debian.container_runtime)
        kubernetes_programs(default_version())
    say("Building the images")
    images = build_images(base.result(), runtime.result())
    say("Starting the control plane and the nodes")
    with RealCluster(runtime.result(), images) as cluster:
        passed = False
        try:
            cluster.start()
            say("kubectl apply -k deploy/")
            Installed(Kube(cluster.kubeconfig, cluster.programs / "kubectl")).apply(DEPLOY)
            say("Testing")
            passed = run_tests(cluster, arguments)
        finally:
            if not passed:
                print(cluster.last_words(), flush=True)
    say("Passed" if passed else "Failed")
    return 0 if passed else 1


if os.getpid() != 1:
    sys.exit("error: this needs the namespaces that `make test-nodes` gives it")
sys.exit(main(sys.argv[1:]))
