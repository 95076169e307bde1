"""The cluster as the planner sees it: compact, exact and free of I/O."""
