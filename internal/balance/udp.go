package balance

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"vipd/internal/balance/rules"
	"vipd/internal/config"
	"vipd/internal/flows"
	"vipd/internal/netif"
)

const (
	// sweepAgain is the wait before a sweep is repeated. A packet that was on its
	// way, or that came before the address did, can make a stale entry anew. That
	// can follow any sweep, so they go on until a repeat finds nothing.
	sweepAgain = 300 * time.Millisecond
	// maxRepeats ends them where a local server keeps sending from a front's port.
	maxRepeats = 16
)

// sweeper makes UDP flows follow the rules. The kernel decides where a flow goes
// at its first packet, and a steady sender never has another first packet. A
// sweep reads the whole conntrack table, so it has a goroutine of its own.
type sweeper struct {
	log  *slog.Logger
	wake signal

	mu       sync.Mutex
	services []rules.Service // those of UDP
	landings []rules.Landing
	gone     map[netip.AddrPort]bool // fronts that have left the rules since the last sweep
	ipvs     bool
}

// follow takes the rules now in the kernel, and the UDP ports that they have stopped
// balancing. It has a sweep made if anything has changed, or if force is set.
func (s *sweeper) follow(now rules.Set, left []netip.AddrPort, ipvs, force bool) {
	services := slices.DeleteFunc(slices.Clone(now.Services), func(s rules.Service) bool { return s.Protocol != config.UDP })
	landings := slices.DeleteFunc(slices.Clone(now.Landings), func(l rules.Landing) bool { return l.Protocol != config.UDP })
	s.mu.Lock()
	defer s.mu.Unlock()
	same := slices.Equal(landings, s.landings) && slices.EqualFunc(services, s.services, func(a, b rules.Service) bool {
		sameService := a.ID == b.ID && a.Direct == b.Direct
		return sameService && slices.Equal(a.Active, b.Active) && slices.Equal(a.Backends, b.Backends)
	})
	forced := force && len(services)+len(landings) > 0
	if same && len(left) == 0 && !forced {
		return
	}
	if s.gone == nil {
		s.gone = map[netip.AddrPort]bool{}
	}
	for _, addr := range left {
		s.gone[addr] = true
	}
	s.services, s.landings, s.ipvs = services, landings, ipvs
	s.wake.raise()
}

func udpPorts(fronts []rules.Front) (ports []netip.AddrPort) {
	for _, f := range fronts {
		if f.Protocol == config.UDP {
			ports = append(ports, f.Addr)
		}
	}
	return ports
}

func (s *sweeper) run(ctx context.Context) {
	var again <-chan time.Time
	for repeats := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
			repeats = 0
		case <-again:
			repeats++
		}
		if deleted := s.sweep(); repeats == 0 || deleted > 0 && repeats < maxRepeats {
			again = time.After(sweepAgain)
		}
	}
}

// sweep deletes the stale flows, and returns their number.
func (s *sweeper) sweep() int {
	s.mu.Lock()
	fronts, gone, ipvs := byFront(s.services), s.gone, s.ipvs
	landings := map[netip.AddrPort]bool{}
	for _, l := range s.landings {
		landings[l.Front] = true
	}
	s.gone = nil
	s.mu.Unlock()
	if len(fronts)+len(gone)+len(landings) == 0 {
		return 0
	}
	local := sync.OnceValue(netif.LocalAddrs)
	// A flow may face the other way, so its front tells nothing.
	allUDP := []flows.Target{{Protocol: unix.IPPROTO_UDP, Addr: netip.IPv4Unspecified()}, {Protocol: unix.IPPROTO_UDP, Addr: netip.IPv6Unspecified()}}
	n, err := flows.Delete(allUDP, func(f flows.Flow) bool {
		if f.Protocol != unix.IPPROTO_UDP {
			return false
		}
		translated := f.Server != f.Front
		service := fronts.of(f)
		if service == nil {
			// A reply from a local server, sent just as its flow was deleted, makes
			// an entry that faces the other way, and the client's packets match it.
			reversed := fronts[front{f.Client, f.Protocol}] != nil
			missedLanding := landings[f.Front] && !translated
			outlivedRule := gone[f.Front] && translated
			return reversed || missedLanding || outlivedRule
		}
		i := slices.IndexFunc(service.Backends, func(b rules.Backend) bool { return b.Live && b.Addr == f.Server })
		if i < 0 {
			return true
		}
		// A flow may have begun with another setting of masquerade. IPVS also schedules
		// one that began while the table was missing.
		backend, client := service.Backends[i], f.Client.Addr()
		switch {
		case backend.Local:
			return false
		case local()[client]: // the masquerade may have picked the address that it had
			return ipvs && f.ReplyTo == f.Client
		}
		seen := f.ReplyTo.Addr() == client
		return seen != backend.Sees(client)
	})
	if err != nil {
		s.log.Warn("UDP flows may stay with their old backends", "error", err)
	} else if n > 0 {
		s.log.Debug("reset UDP flows", "count", n)
	}
	return n
}
