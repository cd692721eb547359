package gossip

import (
	"net"
	"net/netip"
	"testing"

	"vipd/internal/config"
)

func TestDiagnoseTellsFaultsApart(t *testing.T) {
	for name, c := range map[string]struct {
		ours, theirs config.Cluster
		want         Answer
	}{
		"same key":              {cluster("a", keyA), cluster("a", keyA), AnswerWorks},
		"amid a change of keys": {cluster("a", keyA, keyB), cluster("a", keyB, keyA), AnswerWorks},
		"another key":           {cluster("a", keyA), cluster("a", keyB), AnswerWrongKey},
		"they lack our key":     {cluster("a", keyA, keyB), cluster("a", keyB), AnswerWrongKey},
		"we lack their key":     {cluster("a", keyA), cluster("a", keyB, keyA), AnswerWrongKey},
		"another cluster":       {cluster("a", keyA), cluster("b", keyA), AnswerOtherCluster},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			peer := start(t, c.theirs)
			if got := Diagnose(t.Context(), loopback, peer.Addr(), c.ours); got != (Diagnosis{c.want, c.want}) {
				t.Errorf("got %+v, want %s", got, c.want)
			}
		})
	}
}

func TestDiagnoseLeavesNoTrace(t *testing.T) {
	peer := start(t, cluster("a", keyA))
	if got := Diagnose(t.Context(), netip.Addr{}, peer.Addr(), cluster("a", keyA)); got != (Diagnosis{AnswerWorks, AnswerWorks}) {
		t.Fatalf("got %+v", got)
	}
	for why, n := range peer.Dropped() {
		if n > 0 {
			t.Errorf("the peer dropped %d as %s", n, why)
		}
	}
	if len(peer.Troubles()) > 0 || len(peer.Events) > 0 || peer.list.NumMembers() != 1 {
		t.Errorf("the peer has troubles %v, %d events and %d members", peer.Troubles(), len(peer.Events), peer.list.NumMembers())
	}
}

func TestDiagnoseTellsSilenceFromRefusal(t *testing.T) {
	t.Parallel()
	tcp, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(loopback, 0)))
	if err != nil {
		t.Fatal(err)
	}
	defer tcp.Close()
	addr := tcp.Addr().(*net.TCPAddr).AddrPort()
	if got := Diagnose(t.Context(), loopback, addr, cluster("a", keyA)); got != (Diagnosis{TCP: AnswerNone, UDP: AnswerRefused}) {
		t.Errorf("with a mute TCP port: %+v", got)
	}
	udp, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(addr))
	if err != nil {
		t.Fatal(err)
	}
	defer udp.Close()
	tcp.Close()
	if got := Diagnose(t.Context(), loopback, addr, cluster("a", keyA)); got != (Diagnosis{TCP: AnswerRefused, UDP: AnswerNone}) {
		t.Errorf("with a mute UDP port: %+v", got)
	}
}
