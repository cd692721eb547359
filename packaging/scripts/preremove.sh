#!/bin/sh
# On removal, but not on an upgrade, stops vipd, which hands its addresses over.
set -e
case $1 in
remove | 0) ;; # dpkg's word, or rpm's count of the versions that will be left
*) exit 0 ;;
esac

# While an image is built, the running system is not the one being changed.
if [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ] && ! systemd-detect-virt --quiet --chroot; then
	systemctl stop vipd.service || true
	# A daemon that had failed could not do this itself.
	/usr/bin/vipd remove-rules || true
	systemctl reset-failed vipd.service 2>/dev/null || true
fi
if command -v systemctl >/dev/null; then
	systemctl ${DPKG_ROOT:+--root="$DPKG_ROOT"} --quiet --no-reload disable vipd.service || true
fi
