#!/bin/sh
# On removal, but not on an upgrade, stops vipd, which hands its addresses over.
set -e
case $1 in
remove | 0) ;; # dpkg's word, or rpm's count of the versions that will be left
*) exit 0 ;;
esac

if [ -d /run/systemd/system ]; then
	systemctl stop vipd.service || true
	# A daemon that had failed could not do this itself.
	/usr/bin/vipd remove-rules || true
	systemctl reset-failed vipd.service 2>/dev/null || true
fi
if command -v systemctl >/dev/null; then
	systemctl --quiet --no-reload disable vipd.service || true
fi
