#!/usr/bin/env bash
# One node's first process, inside the node's namespaces. It ends when containerd or the kubelet does.
set -euo pipefail
name=$1 address=$2 gateway=$3 runtime=$4 images=$5 stores=$4/stores

hostname "$name"
ip link set lo up
ip link set eth0 up
ip address add "$address" peer "$gateway" dev eth0
ip route add default via "$gateway"

for folder in /run /var/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs "$folder"; done
mount --make-rshared /
ln -s "$runtime/usr/lib/cni" /run/cni-plugins
cp -r "$(dirname "$0")" /run/node

start_containerd() {
  containerd --config /run/node/containerd.toml --log-level warn --root "$1" &
  until ctr version >/dev/null 2>&1; do kill -0 $!; sleep 0.1; done
}

# The first node here unpacks the images. The others link to its files, which saves gigabytes.
{
  flock 9
  if [ ! -e "$stores/unpacked" ]; then
    start_containerd "$stores/unpacked"
    for image in "$images"/*.tar; do ctr --namespace k8s.io images import "$image"; done
    kill $!
    wait $!
  fi
} 9>"$stores/lock"
cp --archive --link "$stores/unpacked" "$stores/$name"
(cd "$stores/unpacked" && find . -maxdepth 2 -name '*.db' -exec cp --remove-destination {} "$stores/$name/{}" \;)

start_containerd "$stores/$name"
kubelet --config /run/node/kubelet.yaml --kubeconfig /run/node/kubeconfig --node-ip "$address" &
wait -n
