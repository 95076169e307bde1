"""Urgent pods on a full cluster: kube-scheduler's own preemption beside the operator."""

from contextlib import nullcontext

from benchmarks import harness, webhook


def compare(workload, one_by_one=False, probe=False, **options):
    return {side: _run(workload, side, one_by_one, options, probe) for side in ("scheduler", "operator")}


def _run(workload, side, one_by_one, options, probe=False):
    with harness.loaded(workload, **options) as sandbox:
        operator = harness.start_operator(sandbox) if side == "operator" else None
        harness.await_calm(sandbox)
        calls, result = harness.api_calls(sandbox), {}
        class_name = "managed" if operator else "stock"
        process = sandbox.processes.running[side]
        cpu_before = harness.cpu_seconds(process)
        with webhook.probed(operator, result) if operator and probe else nullcontext():
            result |= harness.send(sandbox, workload, class_name, range(len(workload.urgent)), one_by_one)
        harness.await_calm(sandbox)  # Events and outcomes count as calls too
        result["calls_per_pod"] = (harness.api_calls(sandbox) - calls).total() / len(workload.urgent)
        # Of the side's own process. Unlike the seconds, these change little on a machine that is shared.
        result |= {"cpu_s": harness.cpu_seconds(process) - cpu_before, "peak_mib": harness.peak_mib(process)}
        if workload.stateless:
            result["running_again"] = harness.replacements_running(sandbox)
        assert not operator or "Traceback" not in operator.log, operator.log
        return result
