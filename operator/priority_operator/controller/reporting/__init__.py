"""What the operator tells others: Preemption records, Events and metrics."""
