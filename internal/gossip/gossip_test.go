package gossip

import (
	"bytes"
	"crypto/sha512"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"vipd/election"
	"vipd/internal/config"
)

// await returns the node's next event of one type that matches.
func await[E election.Event](t *testing.T, n *Node, match func(E) bool) E {
	t.Helper()
	for limit := time.After(20 * time.Second); ; {
		select {
		case event := <-n.Events:
			if e, ok := event.(E); ok && match(e) {
				return e
			}
		case <-limit:
			t.Fatalf("no %v came; dropped %v", reflect.TypeFor[E](), n.Dropped())
		}
	}
}

func wantDelivered(t *testing.T, from, to *Node, msg election.Message) {
	t.Helper()
	from.Send(election.Envelope{To: to.Addr(), Message: msg})
	await(t, to, func(e election.Received) bool { return reflect.DeepEqual(e.Message, msg) })
}

func largeSample() election.Message {
	msg := sample()
	for i := range 1000 {
		msg.Record.Labels[fmt.Sprint("label", i)] = fmt.Sprintf("%x", sha512.Sum512(fmt.Append(nil, i))) // large when compressed too
	}
	return msg
}

func dial(t *testing.T, network string, from netip.Addr, n *Node) net.Conn {
	t.Helper()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: from.AsSlice()}}
	if network == "udp" {
		dialer.LocalAddr = &net.UDPAddr{IP: from.AsSlice()}
	}
	conn, err := dialer.Dial(network, n.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
	return conn
}

func dropped(n *Node) (sum uint64) {
	for _, count := range n.Dropped() {
		sum += count
	}
	return sum
}

// member seals packets and streams as a member of cluster "a" would.
var member = pinger{label: []byte(label("a")), keys: []config.Key{keyA}}

func sealedPacket(plain []byte) []byte { return append(member.header(), member.seal(plain, nil)...) }

func sealedStream(plain []byte) []byte {
	head := binary.BigEndian.AppendUint32([]byte{typeEncrypted}, uint32(len(member.seal(plain, nil))))
	return slices.Concat(member.header(), head, member.seal(plain, head))
}

func TestMembersFindEachOtherThroughOnePeer(t *testing.T) {
	a, b, c := start(t, cluster("a", keyA)), start(t, cluster("a", keyA)), start(t, cluster("a", keyA))
	b.SetPeers([]election.HostID{a.Addr()}, nil)
	c.SetPeers(nil, []election.HostID{a.Addr()})
	await(t, b, func(e election.Discovered) bool { return e.Host == c.Addr() })
	await(t, c, func(e election.Discovered) bool { return e.Host == b.Addr() })
	wantDelivered(t, b, c, sample())
}

func TestLargeRecordFollowsItsHeartbeat(t *testing.T) {
	a, b := start(t, cluster("a", keyA)), start(t, cluster("a", keyA))
	msg := largeSample()
	a.Send(election.Envelope{To: b.Addr(), Message: msg})
	var heartbeat, whole bool
	await(t, b, func(e election.Received) bool {
		heartbeat, whole = heartbeat || e.Message.Record == nil, whole || reflect.DeepEqual(e.Message, msg)
		return heartbeat && whole
	})
}

func TestManyTransfersArrive(t *testing.T) {
	a, b := start(t, cluster("a", keyA)), start(t, cluster("a", keyA))
	msg := sample()
	msg.Record, msg.Transfers = nil, slices.Repeat(msg.Transfers, 500)
	wantDelivered(t, a, b, msg)
}

func TestKeysChangeWithoutABreak(t *testing.T) {
	a, b := start(t, cluster("a", keyA)), start(t, cluster("a", keyA))
	for _, keys := range [][]config.Key{{keyA, keyB}, {keyB, keyA}, {keyB}} {
		for _, n := range []*Node{a, b} {
			if err := n.SetKeys(keys); err != nil {
				t.Fatal(err)
			}
			wantDelivered(t, a, b, sample())
			wantDelivered(t, b, a, sample())
		}
	}
	if got := Diagnose(t.Context(), loopback, a.Addr(), cluster("a", keyA, keyB)); got.TCP != AnswerWrongKey {
		t.Errorf("the old key gets %+v", got)
	}
}

func TestFailedJoinsAreToldApart(t *testing.T) {
	for want, theirs := range map[Drop]config.Cluster{WrongKey: cluster("a", keyB), OtherCluster: cluster("b", keyA)} {
		n, peer := start(t, cluster("a", keyA)), start(t, theirs)
		n.SetPeers([]election.HostID{peer.Addr()}, nil)
		eventually(t, "the trouble is "+string(want), func() bool { return n.Troubles()[loopback] == want })
		if len(n.Events)+len(peer.Events) > 0 {
			t.Errorf("%s: the hosts discovered each other", want)
		}
	}
}

func TestDropsAreCountedByReason(t *testing.T) {
	good := sealedPacket(append([]byte{typeUser}, mustEncode(t, sample())...))
	other := pinger{label: []byte(label("b")), keys: []config.Key{keyA}}
	for want, packet := range map[Drop][]byte{
		Garbage:      []byte("GET / HTTP/1.0"),
		OtherCluster: append(other.header(), other.seal(ping, nil)...),
		WrongKey:     good[:len(good)-1],
		Malformed:    sealedPacket([]byte{typeUser, wireFormat, 0xff}),
	} {
		n := start(t, cluster("a", keyA))
		_, _ = dial(t, "udp", loopback, n).Write(packet)
		eventually(t, "it is counted as "+string(want), func() bool { return n.Dropped()[want] == 1 })
		if dropped(n) != 1 || len(n.Events) > 0 {
			t.Errorf("%s: dropped %v, with %d events", want, n.Dropped(), len(n.Events))
		}
	}
}

// The byte that gives the encryption's version is not authenticated, and memberlist
// panics on some packets in which it is changed.
func TestAnyDamagedByteGetsAMessageDropped(t *testing.T) {
	n := start(t, cluster("a", keyA))
	heartbeat := election.Message{From: hostID(0), Instance: 1, Stamp: 255}
	plain := append([]byte{typeUser}, mustEncode(t, heartbeat)...)
	udp := dial(t, "udp", loopback, n)
	for i, whole := 0, sealedPacket(plain); i < len(whole); i++ {
		damaged := bytes.Clone(whole)
		damaged[i] ^= 1
		_, _ = udp.Write(damaged)
		_, _ = udp.Write(whole[:i])
		eventually(t, fmt.Sprint("packets damaged at byte ", i, " are counted"), func() bool { return dropped(n) == 2*uint64(i+1) })
	}
	// The type, {"UserMsgLen": n} in MessagePack, and the message.
	streamed := slices.Concat([]byte{typeUser, 0x81, 0xaa}, []byte("UserMsgLen"), []byte{byte(len(plain) - 1)}, plain[1:])
	for i, whole := 0, sealedStream(streamed); i < len(whole); i++ {
		damaged := bytes.Clone(whole)
		damaged[i] ^= 1
		conn := dial(t, "tcp", loopback, n).(*net.TCPConn)
		_, _ = conn.Write(damaged)
		_ = conn.CloseWrite()
		_, _ = io.Copy(io.Discard, conn)
	}
	if len(n.Events) > 0 {
		t.Errorf("%+v came through", <-n.Events)
	}
	_, _ = udp.Write(sealedPacket(plain))
	_, _ = dial(t, "tcp", loopback, n).Write(sealedStream(streamed))
	for range 2 {
		await(t, n, func(e election.Received) bool { return reflect.DeepEqual(e.Message, heartbeat) })
	}
}

func TestStrangersStreamsAreBoundedAndSpareAMembers(t *testing.T) {
	n := start(t, cluster("a", keyA))
	stranger, whole := netip.MustParseAddr("127.0.0.2"), sealedStream(ping)
	slow := dial(t, "tcp", loopback, n)
	_, _ = slow.Write(whole[:20])
	var last net.Conn
	for range 2 * maxStreams {
		last = dial(t, "tcp", stranger, n)
	}
	open := func() int {
		n.transport.mu.Lock()
		defer n.transport.mu.Unlock()
		return len(n.transport.inbound)
	}
	// It promises 16 MiB, and must be cut off long before.
	_, _ = last.Write(append(member.header(), typeEncrypted, 1, 0, 0, 0, sealVersion))
	if _, err := last.Write(make([]byte, 16<<20)); err == nil {
		t.Error("16 MiB were read from a stranger")
	}
	if open() > maxStreams {
		t.Errorf("%d streams are open", open())
	}
	_, _ = slow.Write(whole[20:])
	if reply, err := io.ReadAll(slow); len(reply) == 0 {
		t.Errorf("the member's stream got no answer: %v", err)
	}
	eventually(t, "all streams are closed and accounted for", func() bool { return open() == 0 && n.transport.fromStrangers.Load() == 0 })
}

func TestStrangersCannotHoldUpALargeRecord(t *testing.T) {
	a, b := start(t, cluster("a", keyA)), start(t, cluster("a", keyA))
	b.transport.fromStrangers.Store(maxMemberBytes + 1)
	wantDelivered(t, a, b, largeSample())
}

func TestFullQueueDropsAndCounts(t *testing.T) {
	n := start(t, cluster("a", keyA))
	for range queueSize + 3 {
		delegate{n}.NotifyMsg(mustEncode(t, election.Message{From: hostID(0), Instance: 1, Stamp: 1}))
	}
	if got := n.Dropped()[Overflow]; got != 3 {
		t.Errorf("%d were counted, want 3", got)
	}
}

func TestTroublesAreBounded(t *testing.T) {
	var tr troubles
	for a, i := loopback, 0; i < 4*maxTroubles; a, i = a.Next(), i+1 {
		tr.reject(a, WrongKey)
	}
	if got := len(tr.Troubles()); got != maxTroubles {
		t.Errorf("%d hosts are remembered", got)
	}
}

func TestPortInUseIsNamed(t *testing.T) {
	_, err := Listen(start(t, cluster("a", keyA)).Addr(), cluster("a", keyA))
	if err == nil || !strings.Contains(err.Error(), "port is in use") {
		t.Errorf("got %v", err)
	}
}
