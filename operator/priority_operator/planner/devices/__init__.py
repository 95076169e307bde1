"""What a pod needs of devices, and how a node can give it."""
