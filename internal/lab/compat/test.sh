#!/usr/bin/env bash
# test.sh [FLAGS OF go test]: builds each release from git history, and tests
# this tree against it.
set -euo pipefail
cd "$(dirname "$0")/../../.."
list=internal/lab/compat/releases.txt

fail() {
	echo "test-compat: $*" >&2
	exit 1
}

[ -e .git ] || fail "the releases are built from git history, and this folder has none. Run it in a git clone."
shallow=$(git rev-parse --is-shallow-repository)

# Not under TMPDIR: that may be in /run, which the lab hides.
releases=$(mktemp -d /tmp/vipd-releases.XXXXXX)
trap 'rm -rf "$releases"' EXIT

while read -r commit _ || [ -n "$commit" ]; do
	case $commit in '' | '#'*) continue ;; esac
	if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
		[ "$shallow" = false ] || fail "this clone is shallow, and lacks the release $commit. Run: git fetch --unshallow"
		fail "$list names $commit, which is not a commit in this clone. Run git fetch, or correct the list."
	fi
	name=${commit:0:7}
	echo "building the release $name"
	mkdir "$releases/$name"
	git archive "$commit" | tar -x -C "$releases/$name"
	CGO_ENABLED=0 go build -C "$releases/$name" -trimpath -buildvcs=false -ldflags "-X main.version=$name" -o bin/vipd ./cmd/vipd
done <"$list"

# One package at a time, so that compiling does not slow the daemons down.
VIPD_RELEASES=$releases go test -count=1 -p 1 -parallel 6 -timeout 20m -tags compat "$@" ./internal/lab/compat/...
