#!/bin/sh
# Never starts vipd. Restarts a running one if the new binary accepts its file.
set -e
case $1 in
configure | [0-9]*) ;; # dpkg's word, or rpm's count of installed versions
*) exit 0 ;;
esac
# While an image is built, the running system is not the one being changed.
if [ -n "${DPKG_ROOT:-}" ] || [ ! -d /run/systemd/system ] || systemd-detect-virt --quiet --chroot; then
	exit 0
fi

systemctl daemon-reload || true
systemctl --quiet is-active vipd.service || exit 0

# A drop-in for the unit may name another file.
config=$(systemctl show --property=ExecStart --value vipd.service |
	sed -nE 's/.* (--config[= ]|-c )([^ ]+).*/\2/p')
config=${config:-/etc/vipd.yaml}

# This cannot be an ExecStartPre=: by then the old process is gone. And vipd check
# alone is not enough, as it passes a file that others can write or that this
# kernel cannot do. A start judges those, and exits 78, before it opens its socket.
# One that accepts the file gets no further than that socket, which cannot exist.
accepts() {
	/usr/bin/vipd check --config "$config" >/dev/null || return
	status=0
	why=$(VIPD_CONFIG_EXIT=78 /usr/bin/vipd run --config "$config" --socket /dev/null/none 2>&1) || status=$?
	[ "$status" -ne 1 ] || return 0
	printf '%s\n' "$why" >&2
	return 1
}

if accepts; then
	systemctl try-restart vipd.service ||
		echo "vipd did not come back after the upgrade; see: journalctl -u vipd" >&2
else
	echo "The new vipd does not accept the configuration, so the old one keeps running." >&2
	echo "Mend it, then run: vipd check && systemctl restart vipd" >&2
fi
