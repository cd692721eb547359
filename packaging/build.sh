#!/bin/bash
# build.sh OUTDIR VERSION ARCH...: write a deb, an rpm and a tarball for each
# architecture, and SHA256SUMS. The same source, version and Go release give the
# same bytes, whoever builds them, wherever and whenever.
set -euo pipefail
[ $# -ge 3 ] || { echo "usage: build.sh OUTDIR VERSION ARCH..." >&2; exit 2; }
mkdir -p "$1"
out=$(realpath "$1") version=$2
shift 2
cd "$(dirname "$0")/.."
tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT
umask 022
SOURCE_DATE_EPOCH=$(packaging/source-date.sh)
export SOURCE_DATE_EPOCH LC_ALL=C TZ=UTC
nfpm=$(GOOS='' GOARCH='' go tool -modfile=packaging/nfpm.mod -n nfpm)

# packages ARCH WORKDIR
packages() {
	local arch=$1 work=$2
	DESTDIR=$work/root PREFIX=/usr packaging/install.sh "$work/vipd" "$version"
	ln -s "$PWD/packaging" "$work/packaging"
	# Debian's policy asks for a changelog.
	printf 'vipd (%s) unstable; urgency=medium\n\n  * The git log of the source lists the changes.\n\n -- unset <>  %s\n' \
		"$version" "$(date -R -d "@$SOURCE_DATE_EPOCH")" | gzip -9n >"$work/changelog.gz"
	find "$work" -exec touch -h -d "@$SOURCE_DATE_EPOCH" {} +
	for format in deb rpm; do
		(cd "$work" && ARCH=$arch VERSION=$version "$nfpm" package -f packaging/nfpm.yaml -p $format -t "$out") >/dev/null
	done
}

# tarball ARCH WORKDIR makes one to unpack in /usr/local. It leaves out /etc, so
# that unpacking a newer one cannot overwrite the user's file.
tarball() {
	local name=vipd_${version}_linux_$1 work=$2
	DESTDIR=$work/local PREFIX=/usr/local packaging/install.sh "$work/vipd" "$version"
	mv "$work/local/usr/local" "$work/$name"
	tar -C "$work" --format=ustar --sort=name --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX,a-s \
		--mtime="@$SOURCE_DATE_EPOCH" -cf - "$name" | gzip -n >"$out/$name.tar.gz"
}

for arch; do
	CGO_ENABLED=0 GOOS=linux GOARCH=$arch GOAMD64=v1 GOARM64=v8.0 go build -trimpath -buildvcs=false \
		-ldflags "-s -w -X main.version=$version" -o "$tmp/$arch/vipd" ./cmd/vipd
	packages "$arch" "$tmp/$arch"
	tarball "$arch" "$tmp/$arch"
done
cd "$out"
sha256sum vipd[-_]* >SHA256SUMS
