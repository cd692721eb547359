#!/bin/sh
# Runs the simulator's tests with the election of commit 34e10d6 in lockstep with
# today's. The arguments go to go test.
set -eu
cd "$(dirname "$0")"
mkdir -p _old
for file in $(git ls-tree --full-tree --name-only 34e10d6:election | grep '\.go$' | grep -v '_test\.go$'); do
	git show "34e10d6:election/$file" >"_old/$file"
done
exec go test -tags lockstep -count=1 -timeout 2h . "$@"
