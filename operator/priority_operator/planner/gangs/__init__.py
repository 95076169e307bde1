"""Finds room for pods that must start together. `placement.py` is the way in."""
