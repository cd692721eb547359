package main

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

func routesRow(b *bench) error {
	for _, router := range suites {
		for _, family := range []lab.Family{lab.IPv4, lab.IPv6} {
			nth := map[lab.Family]func(int) netip.Addr{lab.IPv4: lab.Routed4, lab.IPv6: lab.Routed6}[family]
			vips := make([]netip.Addr, 1000)
			for i := range vips {
				vips[i] = nth(1000 + i)
			}
			took, err := repeat(pick(b, 3, 1), 1, func(t lab.T) time.Duration {
				r := newRacks(t, router, vips)
				return r.timeToReplies(r.runVipd("together"))
			})
			if err != nil {
				return err
			}
			b.report(result{
				Measure: fmt.Sprintf("1,000 routed %s addresses behind %s, median", family, router), Vipd: millis(took.median()),
				Target: "at most 1 s", Pass: took.median() <= time.Second,
				Note: fmt.Sprintf("%d losses, %s", len(took), took.spread()), Samples: map[string]times{"vipd": took},
			})
		}
	}
	return nil
}

// timeToReplies cuts off the holder, and returns how long it took until the client had had a
// reply from each address. The client asks them in turn, slowly until replies come, to leave
// the processors to the hosts and the router.
func (r *racks) timeToReplies(lost *lab.Host) time.Duration {
	const leastBurst = 4 // each reply allows two more
	var (
		mu       sync.Mutex
		answered = map[netip.Addr]bool{}
		last     time.Time
	)
	conn := r.Client.ListenUDP("udp", ":0")
	go func() {
		reply := make([]byte, 64)
		for {
			_, from, err := conn.ReadFromUDPAddrPort(reply)
			if err != nil {
				return
			}
			mu.Lock()
			if addr := from.Addr().Unmap(); !answered[addr] {
				answered[addr], last = true, time.Now()
			}
			mu.Unlock()
		}
	}()

	randomPhase()
	start := time.Now()
	lost.Cut()
	// A real lost host takes no processor from its successor, and no lock of its kernel.
	lost.Freeze()
	r.speakers[lost].Signal(unix.SIGSTOP)

	request := make([]byte, 8)
	for waiting := slices.Clone(r.vips); len(waiting) > 0; time.Sleep(time.Millisecond) {
		if time.Since(start) > lab.Patience {
			r.t.Fatalf("waited %v for replies from %d addresses", lab.Patience, len(waiting))
		}
		before := len(waiting)
		mu.Lock()
		waiting = slices.DeleteFunc(waiting, func(vip netip.Addr) bool { return answered[vip] })
		mu.Unlock()
		burst := min(len(waiting), leastBurst+2*(before-len(waiting)))
		for _, vip := range waiting[:burst] {
			_, _ = conn.WriteToUDPAddrPort(request, netip.AddrPortFrom(vip, lab.EchoPort)) // a refused request is repeated like a lost one
		}
		waiting = append(waiting[burst:], waiting[:burst]...)
	}
	mu.Lock()
	defer mu.Unlock()
	return last.Sub(start)
}
