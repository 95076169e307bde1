"""`kubectl priority explain`: why one pod waits, runs or was evicted."""
