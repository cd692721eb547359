package e2e

import (
	"net/netip"
	"testing"
	"time"

	"vipd/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

type site struct {
	t               *testing.T
	vip             netip.Addr
	holder, standby *lab.Host
	client          *lab.Host
}

// newSite has two hosts, whose address is on a second segment if there is one.
func newSite(t *testing.T, l *lab.Lab, second *lab.Segment) site {
	hosts, s := l.Hosts("a", "b"), site{t: t, vip: l.Addr(10)}
	if second == nil {
		s.client = l.Client()
	} else {
		s.vip, s.client = second.Addr(10), l.Client(second)
		for _, h := range hosts {
			h.Plug(second)
		}
	}
	hosts.Configure(lab.Config{Peers: hosts, Body: lab.Group("web", s.vip)})
	hosts.Start()
	s.holder = l.WaitHolder(s.vip)
	s.standby = hosts.Without(s.holder)[0]
	return s
}

// waitForHeartbeats waits for a second in which the holder gets those of one kind, and few of the other.
func (s site) waitForHeartbeats(echoes bool) {
	s.t.Helper()
	gossipLink, addressLink := s.holder.Sniff(), s.holder.LinkFor(s.vip).Sniff()
	defer gossipLink.Stop()
	defer addressLink.Stop()
	time.Sleep(time.Second)
	lab.Eventually(s.t, "the heartbeats", func() bool {
		since := time.Now().Add(-time.Second)
		pinged := len(gossipLink.Frames(func(f lab.Frame) bool { return f.At.After(since) && !f.Outgoing && f.DstPort == lab.GossipPort }))
		echoed := len(addressLink.Frames(func(f lab.Frame) bool { return f.At.After(since) && !f.Outgoing && f.Kind == lab.EchoRequest }))
		if echoes {
			return echoed >= 10 && pinged <= 5
		}
		return pinged >= 10 && echoed <= 1
	})
}

// wantQuickFailover loses the holder just after a ping. If only the rare pings of its daemon
// could find that, the outage would be over a second.
func (s site) wantQuickFailover() {
	s.t.Helper()
	sniffer, stream := s.standby.Sniff(), s.client.Stream(s.vip)
	lab.Eventually(s.t, "a ping", func() bool {
		return len(sniffer.Frames(func(f lab.Frame) bool { return f.Outgoing && f.DstPort == lab.GossipPort })) > 0
	})
	s.holder.PowerOff()
	stream.WaitServedBy(s.standby)
	if traffic := stream.Stop(); traffic.Outage > 700*time.Millisecond {
		s.t.Errorf("the loss was not found by the heartbeats: %v", traffic)
	}
}

func TestTheHoldersKernelAnswersTheHeartbeats(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(t, l, nil)
		s.waitForHeartbeats(true)
		s.wantQuickFailover()
	})
}

func TestEchoesUseTheAddressesOwnLink(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(t, l, l.Segment())
		s.waitForHeartbeats(true)
		s.wantQuickFailover()
	})
}

func TestHeartbeatsGoByGossipWhereICMPIsDropped(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(t, l, nil)
		s.waitForHeartbeats(true)
		seen := l.Observe(s.vip)
		s.holder.Sysctl("net.ipv4.icmp_echo_ignore_all", "1")
		s.holder.Sysctl("net.ipv6.icmp.echo_ignore_all", "1")
		s.waitForHeartbeats(false)
		if holding := seen.Stop(); holding.Moves > 0 || holding.Gaps > 0 {
			t.Errorf("the address did not stay: %v", holding)
		}
		s.wantQuickFailover()
	})
}
