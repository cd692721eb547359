//go:build vm

package guest

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

// The host gets a /sys and a /run of its own, and the record that udev would make for its link.
const runNetworkd = `mount -t sysfs sysfs /sys
	mount -t tmpfs -o mode=755 tmpfs /run
	mkdir -p /run/systemd/network /run/udev/data
	echo I:1 >/run/udev/data/n$(cat /sys/class/net/eth0/ifindex)
	echo "$0" >/run/systemd/network/eth0.network
	exec /lib/systemd/systemd-networkd`

// Each time that networkd starts, it removes the addresses that it does not know.
func TestVMNetworkdRemovesTheAddress(t *testing.T) {
	eachFamily(t, func(t *testing.T, l *lab.Lab) {
		hosts, client, vip := l.Hosts("a", "b"), l.Client(), l.Addr(10)
		holder := hosts[0]
		unit := fmt.Sprintf("[Match]\nName=eth0\n[Network]\nIPv6AcceptRA=no\nAddress=%s\n",
			netip.PrefixFrom(holder.Addr(), l.LAN.Subnet().Bits()))
		serve(hosts, vip)
		stream := client.StreamEvery(vip, rate)

		for range 3 {
			observer := l.Observe(vip)
			var changes []lab.Change
			networkd := holder.Spawn("unshare", "--mount", "sh", "-ec", runNetworkd, unit)
			lab.Within(t, 40*time.Second, "the address to go and come back", func() bool {
				changes = append(changes, observer.Lap().Changes...)
				return len(changes) >= 2
			})
			time.Sleep(2 * time.Second)
			changes = append(changes, observer.Stop().Changes...)
			networkd.Signal(unix.SIGTERM)
			networkd.Wait()

			t.Logf("back after %v", changes[1].At.Sub(changes[0].At).Round(100*time.Microsecond))
			if len(changes) != 2 || changes[0].Added || changes[1].Host != holder {
				t.Errorf("want the address removed once, and back on %s: %v", holder, changes)
			}
		}

		wantOutageUnder(t, stream.Stop(), failover/2)
		if lines := holder.LogLines("acquired"); len(lines) != 1 {
			t.Errorf("want no election after the first: %q", lines)
		}
	})
}

func TestVMClockStepsChangeNothing(t *testing.T) {
	eachFamily(t, func(t *testing.T, l *lab.Lab) {
		l.Gateway()
		hosts, client, vip := l.Hosts("a", "b"), l.Client(), l.Addr(10)
		serve(hosts, vip)
		stream, observer := client.StreamEvery(vip, rate), l.Observe(vip)
		step := func(by time.Duration) {
			l.Notef("step the clock by %v", by)
			to := unix.NsecToTimespec(time.Now().Add(by).UnixNano())
			if err := unix.ClockSettime(unix.CLOCK_REALTIME, &to); err != nil {
				t.Fatal(err)
			}
		}

		const day = 24 * time.Hour
		step(400 * day)
		time.Sleep(repeatsEnd)
		step(-401 * day)
		defer step(day)
		time.Sleep(12 * time.Second) // a lease that was no longer renewed has ended by now

		traffic := stream.Lap()
		t.Logf("%d of %d packets lost across the steps", traffic.Lost, traffic.Sent)
		if traffic.Lost > 0 {
			t.Error("want no packet lost")
		}
		wantNoChange(t, observer.Stop())

		hosts[0].Cut()
		stream.WaitServedBy(hosts[1])
		wantOutageUnder(t, stream.Stop(), 2*failover)
	})
}
