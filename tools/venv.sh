#!/bin/sh
# Usage: venv.sh FOLDER
# Makes FOLDER a virtual environment of the Python that .python-version names, unless it already is one.
# That Python comes from $PYTHON or the PATH, or else from conda-forge. Nothing here needs root.
set -eu
case $1 in /*) venv=$1 ;; *) venv=$PWD/$1 ;; esac
cd "$(dirname "$0")/.." # where pyenv and its like see .python-version
read -r version <.python-version
fetched=${XDG_DATA_HOME:-$HOME/.local/share}/priority-operator/python-$version

fail() {
  echo "error: this needs Python $version with its venv module, $1. Install it, so that python$version is on the PATH." >&2
  exit 2
}

is_right() {
  "$1" -c "import ensurepip, sys; sys.exit('%d.%d' % sys.version_info[:2] != '$version')" 2>/dev/null
}

# Any other Python can run rattler, the conda client that also fetches the sandbox's Kubernetes.
fetch() {
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  python3 -m venv "$scratch" >/dev/null 2>&1 || fail "and found none"
  echo "Fetching Python $version from conda-forge into $fetched" >&2
  rm -rf "$fetched"
  {
    "$scratch/bin/pip" install --only-binary :all: "$(grep '^py-rattler==' requirements/dev.txt)" &&
      "$scratch/bin/python" tools/fetch_python.py "$version" "$fetched" "$scratch/cache"
  } >"$scratch/log" 2>&1 || {
    rm -rf "$fetched"
    fail "and could not fetch it ($(tail -n 1 "$scratch/log"))"
  }
}

if is_right "$venv/bin/python"; then exit; fi
for python in ${PYTHON:+"$PYTHON"} "python$version" python3 "$fetched/bin/python3"; do
  if is_right "$python"; then break; fi
done
is_right "$python" || fetch
"$python" -m venv --clear "$venv"
