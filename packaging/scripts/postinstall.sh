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

# allowed ACTION asks Debian's policy-rc.d as deb-systemd-invoke does, to which only 101 means no.
allowed() {
	[ -x /usr/sbin/policy-rc.d ] || return 0
	/usr/sbin/policy-rc.d "$package.service" "$1" || [ $? -ne 101 ]
}

property() { systemctl show --property="$1" --value "$package.service"; }

# restart_by_signal does what RestartKillSignal=SIGUSR2 would.
restart_by_signal() {
	old=$(property MainPID)
	[ "$old" != 0 ] || return 0 # it has just ended by itself
	systemctl kill --kill-who=main --signal=USR2 "$package.service" || return
	tenths=0
	while [ "$(property MainPID)" = "$old" ]; do
		[ $((tenths += 1)) -le 900 ] || return # as long as systemd waits for a stop
		sleep 0.1
	done
	# Restart=always starts it too. This waits until it is ready, and works if a drop-in has changed that.
	systemctl start "$package.service"
}

systemctl daemon-reload || true
systemctl --quiet is-active "$package.service" || exit 0

# systemd before 244 has no RestartKillSignal=. Its restart is a stop, which moves the addresses.
sigusr2=12
if [ "$package" != vipd-kube ] && [ "$(property RestartKillSignal)" != $sigusr2 ]; then
	restart() { restart_by_signal; }
	by_hand="systemctl kill --kill-who=main --signal=USR2 $package"
else
	restart() { systemctl try-restart "$package.service"; }
	by_hand="systemctl restart $package"
fi

if [ "$1" = configure ] && ! allowed restart; then
	echo "policy-rc.d forbids a restart, so the old $package keeps running." >&2
	echo "To change to the new one, run: vipd check --start && $by_hand" >&2
	exit 0
fi

# A drop-in for the unit may name another file.
config=$(property ExecStart | sed -nE 's/.* (--config[= ]|-c )([^ ]+).*/\2/p')
config=${config:-/etc/vipd.yaml}

# This cannot be an ExecStartPre=: by then the old process is gone.
if /usr/bin/vipd check --start --config "$config" >/dev/null; then
	restart || echo "$package did not come back after the upgrade; see: journalctl -u $package" >&2
else
	echo "The new vipd does not accept the configuration, so the old $package keeps running." >&2
	echo "Fix it, then run: vipd check --start && $by_hand" >&2
fi
