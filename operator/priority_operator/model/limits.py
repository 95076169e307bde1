"""How much of one tenant's object is kept. docs/security.md says what happens past each limit.

The API server stores objects of up to 1.5 MB, and bounds few of their lists. With these limits a
pod that is made to be large takes tens of kB here, or 8 bytes for each label.
"""

# Bytes of JSON. Real pods' labels take under 2 KiB. Larger sets are kept as hashes, which still match.
LABEL_BYTES = 8 * 1024
# Bytes of JSON in a pod's hard placement rules, or in its host ports: a list of about 700 node names.
PLACEMENT_BYTES = 32 * 1024
# Tolerations, requirements and values in those rules. Decoded, each takes about 80 bytes however short.
PLACEMENT_ITEMS = 1000
# Terms of affinity, of anti-affinity and of spread, each. One term costs a pass over all pods.
POD_TERMS = 16
HOST_PORTS = 512  # media servers open ranges of a hundred or so
RESOURCE_NAMES = 64  # a pod with GPUs, network cards and huge pages names about ten
VOLUMES = 128  # claims and built-in disks; clouds attach at most 127 to a node
DEVICE_CLAIMS = 32  # one claim can ask for many devices, so pods have one to three
# Requirements in the selector of a PDB or a volume claim, and values in all of them together.
SELECTOR_REQUIREMENTS = 16
SELECTOR_VALUES = 256
# PDBs that are tried against one pod. Those that ask for a label which it lacks are mostly not among them.
PDBS_TRIED = 64
