"""`kubectl priority history`: what past preemptions add up to."""
