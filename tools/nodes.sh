#!/usr/bin/env bash
# Runs tests/nodes in mount and PID namespaces of its own, with its files on a tmpfs that only it sees.
# However this script ends, the kernel then ends every process and frees every mount and file.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "$(id -u)" != 0 ]; then
  echo "error: real kubelets need root. Run: sudo make test-nodes" >&2
  exit 2
fi
if ! { command -v mmdebstrap && command -v ip && ls /usr/share/keyrings/debian-archive-keyring.*; } >/dev/null 2>&1; then
  if ! command -v apt-get >/dev/null; then
    echo "error: install mmdebstrap, iproute2 and debian-archive-keyring first" >&2
    exit 2
  fi
  apt-get update -qq || true # one unreachable source need not matter; the next line tells
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends -o Acquire::Retries=3 \
    -o DPkg::Lock::Timeout=120 mmdebstrap iproute2 debian-archive-keyring >/dev/null
fi

# /dev/shm is a folder that every machine has, and that hides no checkout or cache when it is covered.
setpriv --pdeathsig KILL unshare --mount --pid --fork --kill-child --mount-proc bash -ec '
  mount -t tmpfs -o size=100% scratch /dev/shm
  umask 022
  for folder in /run /var/lib; do # buildah keeps locks and a cache there
    mkdir -p /dev/shm/{upper,work}$folder
    mount -t overlay -o lowerdir=$folder,upperdir=/dev/shm/upper$folder,workdir=/dev/shm/work$folder scratch $folder
  done
  TMPDIR=/dev/shm exec .venv/bin/python -m tests.nodes "$@"' - "$@"
