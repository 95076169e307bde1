"""Frees a pod's room by running it elsewhere: who may move, where to, and when each move may start."""
