"""Finds the node and the victims for one pod. `choice.py` is the way in."""
