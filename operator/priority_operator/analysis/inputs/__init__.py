"""What the commands read: users' manifests, and the objects of a cluster or a snapshot."""
