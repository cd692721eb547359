#!/bin/bash
# cached-image.sh: print the folder of the guest image, building it first if the
# user's cache has none from today's build-image.sh. Safe to run several at once.
set -euo pipefail
builder=$(dirname "$0")/build-image.sh
cache=${XDG_CACHE_HOME:-$HOME/.cache}/vipd
image=$cache/guest-$(sha256sum <"$builder" | cut -c1-16)

mkdir -p "$cache"
exec 9>"$image.lock"
flock 9
# build-image.sh puts root.img in place last.
if [ ! -f "$image/root.img" ]; then
	echo "Building the guest image in $image; this takes some minutes." >&2
	"$builder" "$image" >"$image.log" 2>&1 9>&- || { tail -n 40 "$image.log" >&2; exit 1; }
fi
echo "$image"
