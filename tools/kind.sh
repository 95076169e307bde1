#!/usr/bin/env bash
# Builds the image, installs it on a new kind cluster, and runs the portable scenarios there.
set -euo pipefail
cd "$(dirname "$0")/.."

fetch='import sys; from priority_operator.sandbox.programs import programs; print(programs(sys.argv[1]))'
PATH="$(.venv/bin/python -c "$fetch" kubernetes-kind):$(.venv/bin/python -c "$fetch" kubernetes-client):$PATH"
KUBECONFIG="$(mktemp)"
export KUBECONFIG
cluster="priority-operator-$$"
trap 'kind delete cluster --name "$cluster"; rm -f "$KUBECONFIG"' EXIT

docker build --tag priority-operator:dev .
kind create cluster --name "$cluster" --wait 5m --config - <<'CONFIG'
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes: [{role: control-plane}, {role: worker}, {role: worker}, {role: worker}]
CONFIG
kind load docker-image priority-operator:dev --name "$cluster"
kubectl apply -k deploy/
kubectl rollout status deployment/priority-operator --namespace priority-operator --timeout 5m
make test-existing KUBECONFIG="$KUBECONFIG"
