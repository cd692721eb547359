#!/bin/bash
# check.sh: test what is committed, as a new user would build it. Makes the
# packages in two clones and compares them, runs lintian, and tries make install.
set -euo pipefail
cd "$(dirname "$0")/.."
tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT
unset MAKEFLAGS VERSION SOURCE_DATE_EPOCH DESTDIR PREFIX
fail() { echo "FAIL: $*" >&2; exit 1; }

# The clones differ in path, time, time zone and umask.
git clone --quiet "file://$PWD" "$tmp/one"
make -s -C "$tmp/one" package
(
	umask 077
	git clone --quiet "file://$tmp/one" "$tmp/another/clone"
	TZ=Asia/Tokyo make -s -C "$tmp/another/clone" package
)
cd "$tmp/one"
diff -r dist "$tmp/another/clone/dist" || fail "two builds of one commit differ"
(cd dist && sha256sum --check --quiet SHA256SUMS)
for name in _amd64.deb _arm64.deb .x86_64.rpm .aarch64.rpm _amd64.tar.gz _arm64.tar.gz; do
	for package in vipd vipd-kube vipd-bgp; do
		grep -q " ${package}[-_][0-9].*$name\$" dist/SHA256SUMS || fail "$package has no *$name"
	done
done
echo "ok: two builds are identical"

# The suppressed tags are about the maintainer and the licence, which are not chosen.
lintian --fail-on error --suppress-tags no-copyright-file,malformed-contact,bogus-mail-host-in-debian-changelog dist/*.deb
echo "ok: lintian finds no other error"

version=$(packaging/version.sh)
arch=$(go env GOHOSTARCH)
for package in vipd-kube vipd-bgp; do
	[ "$(dpkg-deb --field "dist/${package}_"*"_$arch.deb" Depends)" = "vipd (>= $version)" ] ||
		fail "$package does not depend on vipd $version"
done

for package in vipd vipd-kube vipd-bgp; do
	tar -xzf "dist/${package}_${version}_linux_$arch.tar.gz" --one-top-level="$tmp/tarball" --strip-components=1
done
[ "$("$tmp/tarball/bin/vipd" version)" = "vipd $version" ] || fail "the tarball's vipd is not $version"
for package in vipd-kube vipd-bgp; do
	[ "$("$tmp/tarball/bin/$package" --version)" = "$package $version" ] || fail "the tarball's $package is not $version"
done
[ -x "$tmp/tarball/share/vipd-kube/kubeconfig.sh" ] || fail "the tarball's kubeconfig.sh is not executable"

case $arch in
arm64) foreign=amd64 emulator=qemu-x86_64 ;;
*) foreign=arm64 emulator=qemu-aarch64 ;;
esac
tar -xzf "dist/vipd_${version}_linux_$foreign.tar.gz" --one-top-level="$tmp/foreign" --strip-components=1
packaging/emulate.sh "$tmp/tarball/bin/vipd" $emulator "$tmp/foreign/bin/vipd"
echo "ok: check and import give the same on $foreign"

stage="$tmp/a stage"
make -s install DESTDIR="$stage" PREFIX=/opt/vipd
[ "$("$stage/opt/vipd/bin/vipd" version)" = "vipd $version" ] || fail "the installed vipd is not $version"
grep -qx 'ExecStart=/opt/vipd/bin/vipd run' "$stage/opt/vipd/lib/systemd/system/vipd.service" ||
	fail "the unit ignores PREFIX"
[ "$(stat -c %a "$stage/etc/vipd.yaml")" = 600 ] || fail "others can read vipd.yaml"
echo edited >"$stage/etc/vipd.yaml"
make -s install DESTDIR="$stage" PREFIX=/opt/vipd
[ "$(cat "$stage/etc/vipd.yaml")" = edited ] || fail "make install overwrote vipd.yaml"
[ -z "$(find "$stage" -name '*kube*' -o -name '*bgp*')" ] || fail "make install installed a part of vipd-kube or vipd-bgp"

make -s install-kube install-bgp DESTDIR="$stage" PREFIX=/opt/vipd
for package in vipd-kube vipd-bgp; do
	[ "$("$stage/opt/vipd/bin/$package" --version)" = "$package $version" ] || fail "the installed $package is not $version"
	grep -qx "ExecStart=/opt/vipd/bin/$package" "$stage/opt/vipd/lib/systemd/system/$package.service" ||
		fail "$package's unit ignores PREFIX"
done
echo "ok: the tarballs, make install, make install-kube and make install-bgp"
