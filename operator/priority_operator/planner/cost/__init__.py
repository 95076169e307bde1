"""What an eviction costs. `damage.py` adds it all up."""
