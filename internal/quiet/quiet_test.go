package quiet_test

import (
	"errors"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"vipd/internal/lab"
	"vipd/internal/quiet"
)

func TestMain(m *testing.M) { lab.Main(m) }

func TestTimerRingsAtItsLatestTime(t *testing.T) {
	timer, err := quiet.NewTimer()
	if err != nil {
		t.Fatal(err)
	}
	defer timer.Close()
	ring := func(due time.Time) {
		t.Helper()
		timer.Set(due)
		timer.Set(due)
		select {
		case <-timer.C:
		case <-time.After(lab.Patience):
			t.Fatal("the timer did not ring")
		}
		if early := time.Until(due); early > 0 {
			t.Errorf("the timer rang %v early", early)
		}
	}
	for range 20 {
		timer.Set(time.Now().Add(time.Hour))
		ring(time.Now().Add(2 * time.Millisecond))
	}
	ring(time.Now().Add(-time.Second))
}

func listen(t *testing.T, addr string) (*net.UDPConn, syscall.RawConn, netip.AddrPort) {
	t.Helper()
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(addr)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	raw, err := conn.SyscallConn()
	if err != nil {
		t.Fatal(err)
	}
	return conn, raw, conn.LocalAddr().(*net.UDPAddr).AddrPort()
}

func TestDatagramsArriveWithTheirSender(t *testing.T) {
	for _, addr := range []string{"127.0.0.1:0", "[::1]:0"} {
		_, sender, from := listen(t, addr)
		conn, socket, to := listen(t, addr)
		receiver := quiet.NewReceiver(socket, 5)
		for sent, want := range map[string]string{"": "", "ping": "ping", "too long": "too l"} {
			if err := quiet.Send(sender, []byte(sent), quiet.IP(to)); err != nil {
				t.Fatal(err)
			}
			got, source, err := receiver.Next()
			if err != nil || string(got) != want || source.AddrPort() != from {
				t.Errorf("got %q from %v (%v), want %q from %v", got, source.AddrPort(), err, want, from)
			}
		}
		if err := quiet.Send(sender, make([]byte, 1<<17), quiet.IP(to)); !errors.Is(err, syscall.EMSGSIZE) {
			t.Errorf("a huge datagram gave %v", err)
		}
		go conn.Close()
		if _, _, err := receiver.Next(); !errors.Is(err, net.ErrClosed) {
			t.Errorf("a closed socket gave %v", err)
		}
	}
}

func TestDatagramsReachUnixSockets(t *testing.T) {
	for _, path := range []string{t.TempDir() + "/s", "@quiet"} {
		conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Net: "unixgram", Name: path})
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		socket, err := conn.SyscallConn()
		if err != nil {
			t.Fatal(err)
		}
		if err := quiet.Send(socket, []byte("ping"), quiet.Path(path)); err != nil {
			t.Fatal(err)
		}
		if got, _, err := quiet.NewReceiver(socket, 8).Next(); string(got) != "ping" {
			t.Errorf("%s got %q (%v)", path, got, err)
		}
	}
}
