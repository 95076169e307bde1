"""What keeps a lower-priority pod from being evicted: PDBs, budgets, policies and what the pod is."""
