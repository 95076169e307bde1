"""The limits on device selectors. A real one takes some 30 microseconds for a device, and no memory."""

# A job stops after the slice during which this much CPU has passed, so that other namespaces get their turn.
TURN_SECONDS = 0.02
# The kernel ends a job that takes this much CPU to compile, or for one slice of up to 128 devices.
SLICE_SECONDS = 0.2
# That leaves out the kernel's own time, which has this looser limit. Handing a fork its pages can take a
# virtual machine tenths of a second, through no fault of the selector.
SLICE_SECONDS_WITH_KERNEL = 5 * SLICE_SECONDS
# Of CPU, for one request's selectors over all devices: enough for a real one over 150,000 devices.
PASS_SECONDS = 5.0
# Beyond what the process holds anyway. The API server's estimate of cost allows selectors that take 1.5 GiB.
MEMORY_BYTES = 64 * 2**20

TOO_SLOW = "it takes too long to evaluate"
TOO_LARGE = f"it needs over {MEMORY_BYTES // 2**20} MiB of memory"
