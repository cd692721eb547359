#!/usr/bin/env bash
# tagged.sh TAG: runs the tests that the build tag adds, and no others. vipd-bgp is a module
# of its own, so it is left out.
set -euo pipefail
tag=${1:?usage: tagged.sh TAG}
mapfile -t files < <(grep -rlE "^//go:build $tag\$" --include='*_test.go' --exclude-dir=vipd-bgp . | sort)
mapfile -t packages < <(dirname "${files[@]}" | sort -u)
names=$(sed -nE 's/^func (Test[A-Za-z0-9_]*)\(t .*/\1/p' "${files[@]}" | paste -sd'|')
# The packages share one binary, which each would otherwise link.
if [ -z "${VIPD_BINARY:-}" ]; then
	export VIPD_BINARY=$PWD/bin/lab/vipd
	packaging/compile.sh "$VIPD_BINARY" devel -buildvcs=false
fi
exec go test -count=1 -p 1 -parallel 12 -timeout 20m -tags "$tag" -run "^($names)\$" "${packages[@]}"
