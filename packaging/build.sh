#!/bin/bash
# build.sh PACKAGE OUTDIR VERSION ARCH...: write a deb, an rpm and a tarball of vipd,
# vipd-kube or vipd-bgp for each architecture, and SHA256SUMS for all that OUTDIR then holds.
# The same source, version and Go release give the same bytes, whoever builds them,
# wherever and whenever.
set -euo pipefail
usage() { echo "usage: build.sh vipd|vipd-kube|vipd-bgp OUTDIR VERSION ARCH..." >&2; exit 2; }
[ $# -ge 4 ] || usage
case $1 in
vipd) recipe=packaging/nfpm.yaml ;;
vipd-kube | vipd-bgp) recipe=packaging/nfpm${1#vipd}.yaml ;;
*) usage ;;
esac
mkdir -p "$2"
package=$1 out=$(realpath "$2") version=$3
shift 3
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
	DESTDIR=$work/root PREFIX=/usr packaging/install.sh "$package" "$work/$package" "$version"
	ln -s "$PWD/packaging" "$work/packaging"
	for script in postinstall preremove postremove; do
		sed "s/^package=.*/package=$package/" "packaging/scripts/$script.sh" >"$work/$script.sh"
	done
	# Debian's policy asks for a changelog.
	printf '%s (%s) unstable; urgency=medium\n\n  * The git log of the source lists the changes.\n\n -- unset <>  %s\n' \
		"$package" "$version" "$(date -R -d "@$SOURCE_DATE_EPOCH")" | gzip -9n >"$work/changelog.gz"
	find "$work" -exec touch -h -d "@$SOURCE_DATE_EPOCH" {} +
	for format in deb rpm; do
		(cd "$work" && ARCH=$arch VERSION=$version "$nfpm" package -f "$recipe" -p $format -t "$out") >/dev/null
	done
}

# tarball ARCH WORKDIR makes one to unpack in /usr/local. It leaves out /etc, so
# that unpacking a newer one cannot overwrite the user's file.
tarball() {
	local name=${package}_${version}_linux_$1 work=$2
	DESTDIR=$work/local PREFIX=/usr/local packaging/install.sh "$package" "$work/$package" "$version"
	mv "$work/local/usr/local" "$work/$name"
	tar -C "$work" --format=ustar --sort=name --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX,a-s \
		--mtime="@$SOURCE_DATE_EPOCH" -cf - "$name" | gzip -n >"$out/$name.tar.gz"
}

# compile ARCH FILE
compile() (
	export GOOS=linux GOARCH=$1 GOAMD64=v1 GOARM64=v8.0
	if [ "$package" = vipd ]; then
		packaging/compile.sh "$2" "$version" -buildvcs=false
	else
		CGO_ENABLED=0 go build -C "cmd/$package" -trimpath -buildvcs=false -ldflags "-s -w -X main.version=$version" -o "$2"
	fi
)

for arch; do
	compile "$arch" "$tmp/$arch/$package"
	packages "$arch" "$tmp/$arch"
	tarball "$arch" "$tmp/$arch"
done
cd "$out"
sha256sum vipd[-_]* >SHA256SUMS
