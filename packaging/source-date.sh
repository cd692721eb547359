#!/bin/sh
# source-date.sh: print the Unix time that built files carry. It is the last
# commit's, so that two builds agree, unless SOURCE_DATE_EPOCH is set.
set -eu
cd "$(dirname "$0")/.."
if [ -n "${SOURCE_DATE_EPOCH:-}" ]; then
	echo "$SOURCE_DATE_EPOCH"
elif [ -e .git ]; then
	git log -1 --no-show-signature --format=%ct
else
	date +%s
fi
