"""The Grafana dashboard. `@` stands for the metrics' prefix."""

import json

_BIND_TIME = "histogram_quantile({}, sum by (le) (rate(@time_to_bind_seconds_bucket[$__rate_interval])))"
PANELS = {
    "Evictions in the last hour": [("{{by}}", "sum by (by) (increase(@evictions_total[1h]))")],
    "Node-hours lost in the last hour": [
        ("{{by}}", "sum by (by) (increase(@lost_work_node_hours_total[1h]))")
    ],
    "Seconds from plan to binding": [("median", _BIND_TIME.format(0.5)), ("p99", _BIND_TIME.format(0.99))],
    "Waiting pods": [
        ("{{reason}}", "max by (reason) (@waiting_pods)"),
        ("in flight", "max(@plans_in_flight)"),
    ],
    "Plans in the last hour": [
        ("{{outcome}}", "sum by (outcome) (increase(@plans_total[1h]))"),
        ("evictions in vain", "sum(increase(@evictions_in_vain_total[1h]))"),
    ],
    "Share of budget used": [("{{scope}} {{policy}}", "max by (scope, policy) (@budget_used_ratio)")],
    "Leaders and fresh views": [("leaders", "sum(@leader)"), ("fresh views", "sum(@view_fresh)")],
    "Seconds since a watch showed life": [("{{instance}}", "@view_age_seconds")],
    "Invalid objects": [
        ("classes", "max(@flagged_classes)"),
        ("policies", "max(@unreadable_policies)"),
        ("not in force", "max(@unenforced_policies)"),
        ("admission parts missing", "max(@missing_admission_parts)"),
    ],
}


def dashboard():
    panels = [
        {
            "id": index + 1,
            "type": "timeseries",
            "title": title,
            "datasource": {"type": "prometheus", "uid": "${source}"},
            "gridPos": {"x": index % 3 * 8, "y": index // 3 * 8, "w": 8, "h": 8},
            "targets": [
                {
                    "refId": chr(ord("A") + number),
                    "legendFormat": legend,
                    "expr": query.replace("@", "priority_operator_"),
                }
                for number, (legend, query) in enumerate(series)
            ],
        }
        for index, (title, series) in enumerate(PANELS.items())
    ]
    board = {
        "uid": "priority-operator",
        "title": "priority-operator",
        "schemaVersion": 39,
        "time": {"from": "now-6h", "to": "now"},
        "templating": {"list": [{"name": "source", "type": "datasource", "query": "prometheus"}]},
        "panels": panels,
    }
    return json.dumps(board, indent=1) + "\n"
