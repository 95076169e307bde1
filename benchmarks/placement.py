"""Urgent pods on a full cluster: kube-scheduler's own preemption beside the operator."""

from benchmarks import harness


def compare(workload, one_by_one=False, **options):
    return {side: _run(workload, side, one_by_one, options) for side in ("scheduler", "operator")}


def _run(workload, side, one_by_one, options):
    with harness.loaded(workload, **options) as sandbox:
        operator = harness.start_operator(sandbox) if side == "operator" else None
        harness.await_calm(sandbox)
        calls = harness.api_calls(sandbox)
        class_name = "managed" if operator else "stock"
        result = harness.send(sandbox, workload, class_name, range(len(workload.urgent)), one_by_one)
        harness.await_calm(sandbox)  # Events and outcomes count as calls too
        calls = harness.api_calls(sandbox) - calls
        result["api_calls_per_pod"] = calls.total() / len(workload.urgent)
        result["api_calls"] = dict(calls)
        if operator:
            assert "Traceback" not in operator.log, operator.log
        return result
