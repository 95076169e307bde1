"""The `priority-operator` and `kubectl priority` commands."""

import os

# We do no linear algebra, and numpy would start a thread for each core of the machine.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
