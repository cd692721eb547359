#!/bin/sh
# Never starts the service. Restarts a running one if the new vipd accepts its file.
set -e
package=vipd # build.sh writes each package's name here
case $1 in
configure | [0-9]*) ;; # dpkg's word, or rpm's count of installed versions
*) exit 0 ;;
esac
# While an image is built, the running system is not the one being changed.
if [ -n "${DPKG_ROOT:-}" ] || [ ! -d /run/systemd/system ] || systemd-detect-virt --quiet --chroot; then
	exit 0
fi

systemctl daemon-reload || true
systemctl --quiet is-active "$package.service" || exit 0

# A drop-in for the unit may name another file.
config=$(systemctl show --property=ExecStart --value "$package.service" |
	sed -nE 's/.* (--config[= ]|-c )([^ ]+).*/\2/p')
config=${config:-/etc/vipd.yaml}

# This cannot be an ExecStartPre=: by then the old process is gone.
if /usr/bin/vipd check --start --config "$config" >/dev/null; then
	systemctl try-restart "$package.service" ||
		echo "$package did not come back after the upgrade; see: journalctl -u $package" >&2
else
	echo "The new vipd does not accept the configuration, so the old $package keeps running." >&2
	echo "Fix it, then run: vipd check --start && systemctl restart $package" >&2
fi
