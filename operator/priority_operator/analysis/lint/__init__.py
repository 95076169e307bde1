"""`kubectl priority lint`: mistakes in manifests."""
