package beacon

import (
	"context"
	"crypto/cipher"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"time"
)

const (
	// The pause after a beacon doubles from firstPause. So a starting host sends four
	// in the second for which it waits for others.
	firstPause = 100 * time.Millisecond
	// The pause then stays at steadyPause, plus up to jitter. The member whose pause ends
	// first sends the next beacon.
	steadyPause = time.Second
	jitter      = 500 * time.Millisecond
	// A host rests after so many packets. In a flood, the kernel then drops the others.
	restEvery = 32
	rest      = 10 * time.Millisecond
	// listenAgain is the pause after a socket has failed.
	listenAgain = time.Second
)

// Members is the gossip, as a Finder needs it. No method may block.
type Members interface {
	// Keys are the cluster's present ones. The first encrypts.
	Keys() []cipher.AEAD
	Alone() bool
	Knows(netip.AddrPort) bool
	// Meet tries once to join a host.
	Meet(netip.AddrPort)
}

// Finder sends and hears one cluster's beacons.
type Finder struct {
	Cluster string // its name
	Site    Site
	Members Members
	// Trouble is told why beacons fail, and nil when they work.
	Trouble func(error)
}

// Run works until ctx ends.
func (f Finder) Run(ctx context.Context) {
	for {
		err := f.serve(ctx)
		if ctx.Err() != nil {
			return
		}
		f.Trouble(fmt.Errorf("this host cannot hear beacons on %s: %w", f.Site.Link, err))
		select {
		case <-ctx.Done():
			return
		case <-time.After(listenAgain):
		}
	}
}

// serve lasts as long as one socket.
func (f Finder) serve(ctx context.Context) error {
	s, err := listen(f.Site)
	if err != nil {
		return err
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { s.Close() })()

	own, heard, packet := body{Sender: rand.Uint64()}, serials{}, make([]byte, maxSize)
	pause := firstPause
	_ = s.SetDeadline(time.Now()) // a closed socket shows in the read
	for reads := 1; ; reads++ {
		n, from, err := s.ReadFromUDPAddrPort(packet)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			_ = s.SetDeadline(after(pause))
			pause = min(2*pause, steadyPause)
			own.Serial, own.Alone = own.Serial+1, f.Members.Alone()
			f.send(s, own)
		case err != nil:
			return err
		default:
			if fromMember := f.hear(heard, from.Addr(), packet[:n]); fromMember && pause == steadyPause {
				_ = s.SetDeadline(after(pause))
			}
		}
		if reads%restEvery == 0 {
			time.Sleep(rest)
		}
	}
}

// after is when a pause that begins now ends.
func after(pause time.Duration) time.Time {
	if pause == steadyPause {
		pause += rand.N(jitter)
	}
	return time.Now().Add(pause)
}

func (f Finder) send(s *socket, b body) {
	err := s.send(seal(f.Members.Keys()[0], f.Cluster, f.Site.Self, b))
	if err != nil {
		err = fmt.Errorf("this host cannot send beacons on %s: %w", f.Site.Link, err)
	}
	f.Trouble(err)
}

// hear reports whether a packet is a member's new beacon. One that it cannot read is not
// even counted as dropped, since other clusters may rightly share the segment.
func (f Finder) hear(heard serials, from netip.Addr, packet []byte) (fromMember bool) {
	sender := netip.AddrPortFrom(from, f.Site.Self.Port())
	b, readable := open(f.Members.Keys(), f.Cluster, sender, packet)
	if !readable || sender == f.Site.Self || !heard.advance(b) {
		return false
	}
	if b.Alone || !f.Members.Knows(sender) {
		f.Members.Meet(sender)
		return false
	}
	return true
}
