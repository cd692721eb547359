#!/bin/sh
# Compiles the daemon to the given file, with the given version. Packages, tests and
# benchmarks all use this, so they all get the same program. Further arguments are for go build.
#
# Linux maps nearly all of a binary, so its size is also most of the daemon's resident memory.
# These flags save 2.5 MB: no HTTP/2, no inlining, and less padding between functions.
set -eu
out=$1 version=$2
shift 2
CGO_ENABLED=0 exec go build -trimpath -tags nethttpomithttp2 -gcflags=all=-l \
	-ldflags "-s -w -funcalign 4 -X main.version=$version" "$@" -o "$out" vipd/cmd/vipd
