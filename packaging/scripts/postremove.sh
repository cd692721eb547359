#!/bin/sh
# Removes vipd's state on a purge. rpm has no purge, so there removal does it.
set -e
package=vipd # build.sh writes each package's name here
case $1 in
purge | 0) [ "$package" != vipd ] || rm -rf "${DPKG_ROOT:-}/var/lib/vipd" ;;
remove) ;;
*) exit 0 ;;
esac

# In a chroot, systemctl itself declines.
if [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
