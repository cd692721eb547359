#!/bin/sh
# Removes the state on a purge. rpm has no purge, so there removal does it.
set -e
case $1 in
purge | 0) rm -rf "${DPKG_ROOT:-}/var/lib/vipd" ;;
remove) ;;
*) exit 0 ;;
esac

# In a chroot, systemctl itself declines.
if [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
