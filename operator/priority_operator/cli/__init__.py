"""The `priority-operator` and `kubectl priority` commands."""
