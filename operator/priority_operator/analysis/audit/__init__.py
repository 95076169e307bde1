"""`kubectl priority audit`: what is at risk in a running cluster."""
