#!/bin/sh
# Compiles the daemon to the given file, with the given version. Packages, tests and
# benchmarks all use this, so they all get the same program. Further arguments are for go build.
#
# Linux maps nearly all of a binary, so its size is also most of the daemon's resident memory.
# These flags save over 2 MB: no HTTP/2, less padding between functions, short names for
# generic code, and inlining only in the packages that heartbeats and failovers spend time in.
set -euf
out=$1 version=$2
shift 2
short=-d=maxshapelen=32
for package in runtime internal/... sync/... time net/netip math/bits encoding/binary cmp iter maps slices \
	vipd/election/... vipd/announce vipd/internal/quiet vipd/internal/hold vipd/internal/bulk/...; do
	set -- "-gcflags=$package=$short" "$@"
done
CGO_ENABLED=0 exec go build -trimpath -tags nethttpomithttp2 "-gcflags=all=-l $short" \
	-ldflags "-s -w -funcalign 4 -X main.version=$version" "$@" -o "$out" vipd/cmd/vipd
