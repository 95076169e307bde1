"""The running operator: Kopf handlers, admission and the preemption loop."""
