#!/usr/bin/env bash
# test.sh [bench] [FLAGS OF go test]: builds vipd-kube, and runs the tests against
# real Kubernetes programs, or the benchmarks. For a short run of those, add
# -services 50 -samples 2.
set -euo pipefail
cd "$(dirname "$0")/../../.."
PATH=$PATH:/usr/sbin:/sbin

missing=()
for program in etcd kube-apiserver kube-controller-manager kube-proxy kubeadm kubectl nft; do
	command -v "$program" >/dev/null || missing+=("$program")
done
if [ ${#missing[@]} -gt 0 ]; then
	cat >&2 <<END
test-kube: not in PATH: ${missing[*]}
nft is in the package nftables. For the others, run this and add DIR/bin to PATH:
  micromamba create -y -p DIR -c conda-forge kubernetes-server kubernetes-client etcd
END
	exit 1
fi

# Not under TMPDIR: that may be in /run, which the lab hides.
build=$(mktemp -d /tmp/vipd-kube.XXXXXX)
trap 'rm -rf "$build"' EXIT
# Here, because the lab has no network from which to fetch its modules.
CGO_ENABLED=0 go build -C cmd/vipd-kube -trimpath -o "$build/vipd-kube"
# The lab could build this one, but would do so on the first tests' time.
if [ -z "${VIPD_BINARY:-}" ]; then
	export VIPD_BINARY=$build/vipd
	packaging/compile.sh "$VIPD_BINARY" devel -buildvcs=false
fi

# Each test has its own API server, whose start keeps a core busy for seconds.
flags=(-parallel 3)
if [ "${1:-}" = bench ]; then
	shift
	flags=(-v -run '^$' -bench . -benchtime 1x)
fi
VIPD_KUBE_BINARY=$build/vipd-kube go test -count=1 -timeout 20m -tags kube ./internal/lab/kube "${flags[@]}" "$@"
