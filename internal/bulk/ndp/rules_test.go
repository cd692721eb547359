package ndp

import (
	"bytes"
	"log/slog"
	"net/netip"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"

	"vipd/internal/lab"
	"vipd/internal/sysctl"
)

func TestAnswersOnAVeth(t *testing.T) {
	t.Parallel()
	checkAnswers(newSite(t, nil))
}

func TestAnswersOnABridge(t *testing.T) {
	t.Parallel()
	checkAnswers(newSite(t, func(_ *site, a netlink.LinkAttrs) netlink.Link { return &netlink.Bridge{LinkAttrs: a} }))
}

// checkAnswers compares whole frames, checksums included.
func checkAnswers(s *site) {
	s.holding(longLease, vip)
	lab.Eventually(s, "the group", func() bool { return s.member(vip) })
	unicast := func(q *frame) { q.to, q.toMAC = vip, s.mac() }
	detection := func(q, a *frame) {
		q.from, a.to, a.toMAC, a.top = netip.IPv6Unspecified(), netip.IPv6LinkLocalAllNodes(), []byte{0x33, 0x33, 0, 0, 0, 1}, 0x20
	}
	trailing := func(options ...[]byte) func(q, a *frame) {
		return func(q, a *frame) {
			more := slices.Concat(options...)
			q.options, a.options = slices.Concat(q.options, more), slices.Concat(a.options, more)
		}
	}
	for name, edit := range map[string]func(q, a *frame){
		"multicast":               func(_, _ *frame) {},
		"unicast":                 func(q, _ *frame) { unicast(q) },
		"unicast with no option":  func(q, a *frame) { unicast(q); q.options, a.options, a.top = nil, nil, 0x40 },
		"multicast, no option":    func(q, a *frame) { q.options, a.options, a.top = nil, nil, 0x40 },
		"reserved bits":           func(q, _ *frame) { q.top = 0xff },
		"probe":                   trailing(nonceOpt),
		"bid":                     trailing(nonceOpt, nonceOpt),
		"a long unknown option":   trailing(append([]byte{200, 2}, make([]byte, 14)...)),
		"detection with a nonce":  func(q, a *frame) { detection(q, a); q.options = nonceOpt },
		"detection with no nonce": func(q, a *frame) { detection(q, a); q.options, a.options, a.top = nil, nil, 0 },
	} {
		q, a := s.ask(vip), s.reply(vip)
		edit(&q, &a)
		answers, seen := s.exchange(q.bytes())
		if len(answers) != 1 || !bytes.Equal(answers[0], a.bytes()) {
			s.Errorf("%s: answers\n%x, want\n[%x]", name, answers, a.bytes())
		}
		if q.tag = nil; len(seen) != 1 || !bytes.Equal(seen[0], q.bytes()) {
			s.Errorf("%s: the host saw\n%x, want\n[%x]", name, seen, q.bytes())
		}
	}
	for name, edit := range map[string]func(q *frame){
		"another target":            func(q *frame) { *q = s.ask(otherVIP) },
		"hop limit":                 func(q *frame) { q.hops = 254 },
		"code":                      func(q *frame) { q.code = 1 },
		"an advertisement":          func(q *frame) { q.kind = 136 },
		"an option of length 0":     func(q *frame) { q.options = []byte{1, 0, 2, 0, 0, 0, 0, 1} },
		"a second of length 0":      func(q *frame) { q.options = slices.Concat(askerOpt, make([]byte, 8)) },
		"an option past the end":    func(q *frame) { q.options = slices.Concat(askerOpt, []byte{14, 2, 0, 0, 0, 0, 0, 0}) },
		"half an option":            func(q *frame) { q.options = askerOpt[:4] },
		"from a group":              func(q *frame) { q.from = netip.IPv6LinkLocalAllNodes() },
		"from a group's MAC":        func(q *frame) { q.fromMAC = q.toMAC },
		"detection with a MAC":      func(q *frame) { q.from = netip.IPv6Unspecified() },
		"detection, a MAC second":   func(q *frame) { q.from, q.options = netip.IPv6Unspecified(), slices.Concat(nonceOpt, askerOpt) },
		"detection by unicast":      func(q *frame) { unicast(q); q.from, q.options = netip.IPv6Unspecified(), nil },
		"to another machine's MAC":  func(q *frame) { q.to, q.toMAC = vip, []byte{2, 0, 0, 0, 0, 0x55} },
		"to an address beyond here": func(q *frame) { q.to, q.toMAC = otherVIP, s.mac() },
		"on another VLAN":           func(q *frame) { q.tag = []byte{0x81, 0, 0, 9} },
	} {
		q := s.ask(vip)
		edit(&q)
		if answers, _ := s.exchange(q.bytes()); len(answers) > 0 {
			s.Errorf("%s: answers %x, want none", name, answers)
		}
	}
	whole := s.ask(vip).bytes()
	if answers, _ := s.exchange(whole[:len(whole)-4]); len(answers) > 0 {
		s.Errorf("cut short: answers %x, want none", answers)
	}
	whole[len(whole)-1]++
	if answers, _ := s.exchange(whole); len(answers) > 0 && bytes.Equal(answers[0], s.reply(vip).bytes()) {
		s.Error("a wrong checksum drew a valid answer")
	}
}

func TestAnswersFollowTheLink(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	s.holding(longLease, vip)
	s.must(netlink.LinkSetHardwareAddr(s.link, []byte{2, 0, 0, 0, 0, 0x42}))
	want := s.reply(vip)
	s.waitReply("the new MAC", want)

	s.must(sysctl.Set(slog.New(slog.DiscardHandler), "ipv6/conf/"+s.link.Attrs().Name+"/forwarding", "1"))
	want.top |= 0x80
	s.waitReply("the router flag", want)

	s.must(netlink.LinkSetDown(s.link))
	s.link.Attrs().Name += "b"
	s.must(netlink.LinkSetName(s.link, s.link.Attrs().Name))
	s.must(netlink.LinkSetUp(s.link))
	lab.Eventually(t, "the group after the link was down", func() bool { return s.member(vip) })
	s.waitReply("an answer under the new name", want)
}
