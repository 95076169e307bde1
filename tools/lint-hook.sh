#!/bin/sh
# The pre-commit hook. Its first run installs the plugin beside this script, on the Python that it needs.
# pre-commit's own `language: python` would fail on a machine that has only another version.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
venv=$root/.venv
"$root/tools/venv.sh" "$venv"
if [ ! -x "$venv/bin/kubectl-priority" ]; then
  "$venv/bin/pip" install --quiet --constraint "$root/requirements/image.txt" "$root"
fi
exec "$venv/bin/kubectl-priority" lint "$@"
