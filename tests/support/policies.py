"""PriorityPolicies at the edge of what their schema allows."""


def long_selector(characters):
    """It selects every namespace, and its values take about this many characters in CEL."""
    values = [f"{index:063}" for index in range(characters // 67)]
    return {
        "matchExpressions": [
            {"key": "team", "operator": "NotIn", "values": values[start : start + 128]}
            for start in range(0, len(values), 128)
        ]
    }
