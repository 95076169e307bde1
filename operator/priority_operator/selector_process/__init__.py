"""Runs device selectors in a child process, under hard limits on memory and time."""
