"""Pod priority policy and safe preemption for Kubernetes."""
