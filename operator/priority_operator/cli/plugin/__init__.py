"""`kubectl priority`. Each command imports what it needs when it runs, so that `lint` starts fast."""
