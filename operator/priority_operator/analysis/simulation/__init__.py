"""Plays a scenario forward as the controllers, the scheduler and the operator would."""
