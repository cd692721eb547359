package gossip

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/memberlist"
	"golang.org/x/sys/unix"

	"vipd/election"
)

func startWithoutTCP(t *testing.T) *Node {
	t.Helper()
	n := start(t, cluster("a", keyA))
	// Shutdown closes the listener again, which is an error, so only its socket is shut down.
	raw, err := n.transport.tcp.(*net.TCPListener).SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) })
	}
	if err != nil {
		t.Fatal(err)
	}
	if got := Diagnose(t.Context(), loopback, n.Addr(), cluster("a", keyA)); got.TCP != AnswerRefused {
		t.Fatalf("the port says %+v", got)
	}
	return n
}

func TestMembersFindEachOtherAndSendAnySizeWithoutTCP(t *testing.T) {
	a, b, c := startWithoutTCP(t), startWithoutTCP(t), startWithoutTCP(t)
	b.SetPeers([]election.HostID{a.Addr()}, nil)
	c.SetPeers(nil, []election.HostID{a.Addr()})
	await(t, b, func(e election.Discovered) bool { return e.Host == c.Addr() })
	await(t, c, func(e election.Discovered) bool { return e.Host == b.Addr() })

	transfers, record := manyTransfers(), largeSample()
	transfers.From, record.From = b.Addr(), b.Addr()
	wantDelivered(t, c, b, answer(c.Addr(), record))
	wantDelivered(t, b, c, transfers)
	b.Send(election.Envelope{To: c.Addr(), Message: record})
	await(t, c, func(e election.Received) bool { return reflect.DeepEqual(e.Message.Record, record.Record) })
}

func TestAPeerThatHoldsAConnectionGetsNoJoinByDatagramsUntilItFails(t *testing.T) {
	n := start(t, cluster("a", keyA))
	// The kernel takes connections for a listener that never answers them.
	busy, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.MustParseAddrPort("127.0.0.2:0")))
	if err != nil {
		t.Fatal(err)
	}
	defer busy.Close()
	id := netip.MustParseAddrPort(busy.Addr().String())
	udp, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(id))
	if err != nil {
		t.Fatal(err)
	}
	defer udp.Close()
	datagramWithin := func(wait time.Duration) bool {
		_ = udp.SetReadDeadline(time.Now().Add(wait))
		_, err := udp.Read(make([]byte, maxPacket))
		return err == nil
	}
	// A connection comes first, so that a slow machine cannot use up TCP's head start.
	conn, err := n.transport.DialTimeout(id.String(), 20*time.Second)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()

	n.SetPeers([]election.HostID{id}, nil)
	if datagramWithin(5 * streamHeadStart) {
		t.Error("a datagram came while the join by TCP was under way")
	}
	busy.Close()
	if !datagramWithin(20 * time.Second) {
		t.Error("no datagram came after the join by TCP had failed")
	}
}

// The election drops a message that a later one has overtaken.
func TestAPingDoesNotOvertakeASplitMessage(t *testing.T) {
	a, b := start(t, cluster("a", keyA)), start(t, cluster("a", keyA))
	msg := manyTransfers()
	msg.From = a.Addr()
	wantDelivered(t, b, a, answer(b.Addr(), msg))
	for range 20 {
		msg.Stamp += 2
		ping := headOf(msg)
		ping.Stamp++
		a.Send(election.Envelope{To: b.Addr(), Message: msg})
		a.Send(election.Envelope{To: b.Addr(), Message: ping})
		for _, want := range []election.Message{msg, ping} {
			if got := await(t, b, func(election.Received) bool { return true }); got.Message.Stamp != want.Stamp {
				t.Fatalf("message %d came in place of %d", got.Message.Stamp, want.Stamp)
			}
		}
	}
}

func TestDatagramsHaveThePriorityOfNetworkControl(t *testing.T) {
	const priorityControl, priorityInteractive = 7, 6
	want := priorityControl
	if os.Geteuid() != 0 {
		want = priorityInteractive
	}
	var got int
	var err error
	_ = start(t, cluster("a", keyA)).transport.raw.Control(func(fd uintptr) {
		got, err = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PRIORITY)
	})
	if got != want || err != nil {
		t.Errorf("the priority is %d, want %d: %v", got, want, err)
	}
}

func TestFailedPeriodicExchangeIsRepeatedByDatagrams(t *testing.T) {
	a, b := startWithoutTCP(t), startWithoutTCP(t)
	fmt.Fprintf(logReader{a}, "[ERR] memberlist: Push/Pull with %s failed: i/o timeout\n", b.Addr())
	await(t, a, func(e election.Discovered) bool { return e.Host == b.Addr() })
}

func TestLargeExchangeAddsUpUnderLoss(t *testing.T) {
	var ends [2]exchanges
	var serving sync.WaitGroup
	var served atomic.Int32
	defer serving.Wait()
	request := make([]byte, 9000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(request)
	for i := range ends {
		var sent atomic.Int32
		ends[i].self, ends[i].ctx, ends[i].waiting = hostID(i), t.Context(), map[exchangeID]chan []byte{}
		ends[i].send = func(_ election.HostID, b []byte) {
			if f, _ := unpack(b); sent.Add(1)%5 != 0 {
				_ = ends[1-i].receive(0, f.From, f.Exchange)
			}
		}
		ends[i].accept = func(conn net.Conn) {
			served.Add(1)
			serving.Go(func() { _, _ = io.Copy(conn, conn); conn.Close() })
		}
	}
	conn := ends[0].dial(hostID(1))
	_, _ = conn.Write(request)
	if reply, err := io.ReadAll(conn); !bytes.Equal(reply, request) || served.Load() != 1 {
		t.Errorf("got %d bytes, from %d replies: %v", len(reply), served.Load(), err)
	}
}

func TestNoticesOutlastAFullQueue(t *testing.T) {
	n := start(t, cluster("a", keyA))
	d := delegate{n}
	for range queueSize {
		d.NotifyMsg(mustEncode(t, election.Message{From: hostID(0), Instance: 1, Stamp: 1}))
	}
	node := func(i int) *memberlist.Node {
		return &memberlist.Node{Addr: hostID(i).Addr().AsSlice(), Port: hostID(i).Port()}
	}
	d.NotifyJoin(node(0))
	d.NotifyLeave(node(0))
	d.NotifyLeave(node(1))
	d.NotifyJoin(node(1))
	d.NotifyJoin(node(2))
	alive := map[election.HostID]bool{}
	await(t, n, func(event election.Event) bool {
		switch e := event.(type) {
		case election.Discovered:
			alive[e.Host] = true
		case election.Died:
			alive[e.Host] = false
		}
		return alive[hostID(2)]
	})
	if want := map[election.HostID]bool{hostID(0): false, hostID(1): true, hostID(2): true}; !reflect.DeepEqual(alive, want) {
		t.Errorf("the election has %v, want %v", alive, want)
	}
}
