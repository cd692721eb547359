#!/bin/sh
# version.sh: print the version of this checkout, in a form that dpkg and rpm
# both accept and sort in the order of the commits.
#
#   the tag v1.2.0         1.2.0
#   the tag v1.2.0-rc1     1.2.0~rc1
#   5 commits after it     1.2.0~rc1+5.g1a2b3c4
#   37 commits, no tag     0.0.0+37.g1a2b3c4
#
# Uncommitted changes add .dirty. Outside git the version is 0.0.0.
set -eu
cd "$(dirname "$0")/.."
if [ ! -e .git ] || ! commit=$(git rev-parse --verify --quiet HEAD); then
	echo 0.0.0
	exit
fi

if tag=$(git describe --tags --abbrev=0 --match 'v[0-9]*' 2>/dev/null); then
	version=$(echo "${tag#v}" | tr - '~')
	count=$(git rev-list --count "$tag..HEAD")
else
	version=0.0.0
	count=$(git rev-list --count HEAD)
fi
dirty=
[ -z "$(git --no-optional-locks status --porcelain --untracked-files=no)" ] || dirty=.dirty
if [ "$count" -gt 0 ] || [ -n "$dirty" ]; then
	version=$version+$count.g$(echo "$commit" | cut -c1-7)$dirty
fi
echo "$version"
