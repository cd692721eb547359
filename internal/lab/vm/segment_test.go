//go:build vm

package vm

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"runtime"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
)

// The guest itself is the host "guest", where the package is installed. The
// others on its segment are network namespaces.
const (
	guest   = "guest"
	peer    = "peer"
	client  = "client"
	backend = "backend" // also the switch

	echoPort     = 7000
	balancedPort = 80
)

var vips = []netip.Addr{netip.MustParseAddr("192.0.2.10"), netip.MustParseAddr("2001:db8::10")}

// buildSegment wires the hosts together and starts an echo server on each server.
func buildSegment(t *testing.T) {
	t.Cleanup(func() {
		sh(t, `ip link del lan0; for ns in peer client backend; do ip netns del $ns; done`)
	})
	sh(t, `
		for ns in peer client backend; do ip netns add $ns; ip -n $ns link set lo up; done
		ip -n backend link add lan0 type bridge mcast_snooping 0
		ip link add lan0 type veth peer name to-guest netns backend
		for ns in peer client; do ip -n $ns link add lan0 type veth peer name to-$ns netns backend; done
		for host in guest peer client; do ip -n backend link set to-$host master lan0 up; done
		address() {
			n=$1; shift
			printf '%s\n' "addr add 192.0.2.$n/24 dev lan0" "addr add 2001:db8::$n/64 dev lan0 nodad" "link set lan0 up" |
				ip "$@" -batch -
		}
		address 11; address 12 -n peer; address 20 -n backend; address 30 -n client`)
	for _, host := range []string{guest, peer, backend} {
		serveEcho(t, host)
	}
}

// namespace opens a host's network namespace until the test ends.
func namespace(t *testing.T, host string) netns.NsHandle {
	t.Helper()
	path := "/run/netns/" + host
	if host == guest {
		path = "/proc/1/ns/net"
	}
	ns, err := netns.GetFromPath(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ns.Close() })
	return ns
}

// openOn opens a socket on a host, and closes it when the test ends.
func openOn[S io.Closer](t *testing.T, host string, open func() (S, error)) S {
	t.Helper()
	ns := namespace(t, host)
	var socket S
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		err := netns.Set(ns)
		if err == nil {
			socket, err = open()
		}
		done <- err
	}()
	if err := <-done; err != nil {
		t.Fatalf("open a socket on %s: %v", host, err)
	}
	t.Cleanup(func() { socket.Close() })
	return socket
}

// serveEcho echoes TCP, and answers each datagram with itself and the host's name.
func serveEcho(t *testing.T, host string) {
	address := fmt.Sprint(":", echoPort)
	udp := openOn(t, host, func() (net.PacketConn, error) { return net.ListenPacket("udp", address) })
	tcp := openOn(t, host, func() (net.Listener, error) { return net.Listen("tcp", address) })
	go func() {
		buf := make([]byte, 64)
		for {
			n, from, err := udp.ReadFrom(buf)
			if err != nil {
				return
			}
			_, _ = udp.WriteTo(fmt.Appendf(nil, "%s %s", buf[:n], host), from) // the client counts the loss
		}
	}()
	go func() {
		for {
			conn, err := tcp.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn) // the client sees the failure
			}()
		}
	}()
}

// held returns how many of the VIPs a host's kernel has.
func held(t *testing.T, host string) int {
	t.Helper()
	kernel, err := netlink.NewHandleAt(namespace(t, host))
	if err != nil {
		t.Fatal(err)
	}
	defer kernel.Close()
	addrs, err := kernel.AddrList(nil, netlink.FAMILY_ALL)
	for tries := 0; err != nil; tries++ { // a renewal can interrupt the dump
		if tries == 5 {
			t.Fatal(err)
		}
		addrs, err = kernel.AddrList(nil, netlink.FAMILY_ALL)
	}
	n := 0
	for _, addr := range addrs {
		if isVIP(addr.IP) {
			n++
		}
	}
	return n
}

func isVIP(ip net.IP) bool {
	return ip.Equal(vips[0].AsSlice()) || ip.Equal(vips[1].AsSlice())
}

func waitHolder(t *testing.T, holder, other string) {
	t.Helper()
	waitFor(t, holder+" alone holds the addresses", func() bool {
		return held(t, holder) == len(vips) && held(t, other) == 0
	})
}
