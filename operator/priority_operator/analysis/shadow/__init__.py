"""Shadow plans: what the operator would have done, had the observed classes been adopted."""
