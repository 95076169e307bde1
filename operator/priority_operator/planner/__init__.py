"""Decides whom to evict for whom. Pure: the view and the time are passed in."""
