#!/bin/bash
# install.sh PACKAGE BINARY VERSION: install vipd, vipd-kube or vipd-bgp under $DESTDIR$PREFIX.
# The packages are made from what this lays out. Run it from the top of the source tree.
set -euo pipefail
[ $# -eq 3 ] || { echo "usage: install.sh vipd|vipd-kube|vipd-bgp BINARY VERSION" >&2; exit 2; }
package=$1 binary=$2 version=$3
destdir=${DESTDIR:-} prefix=${PREFIX:-/usr/local}
prefix=${prefix%/}
root=$destdir$prefix
tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT
umask 022

put() { install -D -m "$1" "$2" "$3"; }
# keep is put for a file that the user edits.
keep() { [ -e "$3" ] || put "$@"; }

# The generator runs here, whatever machine the binary is for.
CGO_ENABLED=0 GOOS='' GOARCH='' go run -trimpath -tags manual ./cmd/vipd generate "$tmp" "$version" "$(packaging/source-date.sh)"
gzip -9n "$tmp/$package.8" "$tmp/vipd.yaml.5"
unit=$(<"systemd/$package.service")
printf '%s\n' "${unit//=\/usr\/bin\//"=$prefix/bin/"}" >"$tmp/unit"

put 755 "$binary" "$root/bin/$package"
put 644 "$tmp/unit" "$root/lib/systemd/system/$package.service"
put 644 "$tmp/$package.8.gz" "$root/share/man/man8/$package.8.gz"

if [ "$package" = vipd-kube ]; then
	put 644 packaging/kube/rbac.yaml "$root/share/vipd-kube/rbac.yaml"
	put 755 packaging/kube/kubeconfig.sh "$root/share/vipd-kube/kubeconfig.sh"
fi
[ "$package" = vipd ] || exit 0

put 644 packaging/firewalld.xml "$root/lib/firewalld/services/vipd.xml"
put 644 "$tmp/vipd.yaml.5.gz" "$root/share/man/man5/vipd.yaml.5.gz"
put 644 "$tmp/vipd.bash" "$root/share/bash-completion/completions/vipd"
put 644 "$tmp/vipd.zsh" "$root/share/zsh/site-functions/_vipd"
put 644 "$tmp/vipd.fish" "$root/share/fish/vendor_completions.d/vipd.fish"
for file in vipd.yaml vipd.schema.json alerts.yaml dashboard.json ufw.profile; do
	put 644 "packaging/$file" "$root/share/vipd/$file"
done

# vipd reads /etc whatever the prefix is, but an install into a private prefix
# must not write there.
if [ -n "$destdir" ] || [ "$prefix" = /usr ] || [ "$prefix" = /usr/local ]; then
	keep 600 packaging/vipd.yaml "$destdir/etc/vipd.yaml"
	keep 644 packaging/ufw.profile "$destdir/etc/ufw/applications.d/vipd"
	[ -d "$destdir/etc/vipd.d" ] || install -d -m 700 "$destdir/etc/vipd.d"
	# firewalld looks in /usr/lib and /etc only.
	[ "$prefix" = /usr ] || keep 644 packaging/firewalld.xml "$destdir/etc/firewalld/services/vipd.xml"
fi
