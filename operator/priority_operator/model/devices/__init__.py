"""Dynamic Resource Allocation: the devices that drivers publish, and the claims on them."""
