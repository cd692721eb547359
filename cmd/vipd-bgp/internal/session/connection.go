package session

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"vipd/cmd/vipd-bgp/internal/kernel"
	"vipd/internal/bgp"
)

// connection is a session's time on one TCP connection.
type connection struct {
	*Session
	target target
	tap    *tap
	engine *engine
	paths  paths
	// lasting are the troubles that end only with the connection.
	lasting []string
}

// run returns why the connection ended. An error is gobgp's.
func (c *connection) run(ctx context.Context) (f *fault, err error) {
	if c.engine, err = startEngine(c.settings, c.target.addr, c.shared.Chatter); err != nil {
		c.tap.Close()
		return nil, err
	}
	defer c.engine.stop()
	defer c.tap.Close() // first, so that gobgp can send no Cease
	self := zoneless(c.tap.LocalAddr()).Addr()
	c.paths = paths{settings: c.settings, self: self, ipv4: c.settings.IPv4, ipv6: c.settings.IPv6, given: map[netip.Addr]path{}}
	// The router may refuse IPv4 routes with an IPv6 next hop, so its OPEN must be heard first.
	c.tap.opened = func(o *open) error {
		c.paths.ipv4 = c.settings.IPv4 && o.ipv4 && (self.Is4() || o.extendedNextHop)
		c.paths.ipv6 = c.settings.IPv6 && o.ipv6
		return c.engine.change(c.paths.update(c.offer.Load()))
	}
	c.engine.begin(c.tap)
	select {
	case <-ctx.Done():
		return nil, nil
	case <-c.tap.closed:
		return faultOf(c.settings, c.tap.story()), nil
	case <-time.After(openTimeout):
		return faultf(bgp.NoAnswer, "the router takes the connection, and opens no session"), nil
	case <-c.tap.up:
		return c.serve(ctx)
	}
}

// serve follows the offer while the session is established.
func (c *connection) serve(ctx context.Context) (*fault, error) {
	c.becomeUp()
	var bfdChanged, bfdFailed <-chan struct{}
	var bfdDue <-chan time.Time
	if c.bfd != nil {
		bfdChanged, bfdFailed, bfdDue = c.bfd.changed, c.bfd.failed, time.After(bfdPatience)
	}
	var advertisementDue <-chan time.Time
	if !c.settings.Addr.IsValid() {
		advertisementDue = time.Tick(advertiseEvery)
	}
	poke(c.offered)
	poke(c.waysChanged)
	for {
		select {
		case <-c.offered:
			if err := c.engine.change(c.paths.update(c.offer.Load())); err != nil {
				return nil, err
			}
			ranges := c.paths.ranges()
			c.show(func(state *bgp.Session) { state.Advertised = ranges })
		case <-c.waysChanged:
			if err := c.checkLink(); err != nil {
				return noRoute(err), nil
			}
		case <-advertisementDue:
			_ = advertise(c.target.Link) // the session is up, so the router has had one
		case <-bfdChanged:
			c.showBFD()
		case <-bfdDue:
			c.showBFD()
		case <-bfdFailed:
			c.cease("BFD is down")
			return faultf(bgp.BFDFailed, "BFD lost the router"), nil
		case <-c.tap.closed:
			return faultOf(c.settings, c.tap.story()), nil
		case <-ctx.Done():
			if goodbye, ok := goodbyeOf(ctx); ok {
				c.cease(string(goodbye))
			} else if !c.settings.restartsGracefully() {
				// The router drops the routes anyway. After a failure of BFD it would also make this host wait.
				c.cease("vipd-bgp restarts")
			}
			return nil, nil
		}
	}
}

func (c *connection) becomeUp() {
	c.established, c.fault, c.upUntil = true, fault{}, time.Time{}
	c.neighbours.established(c.target.addr)
	router := c.tap.story().open
	c.lasting = c.missingFamilies(router)
	if c.settings.BFD {
		if err := c.startBFD(c.target); err != nil {
			c.lasting = append(c.lasting, fmt.Sprintf("the session with %s has no BFD: %v", c.settings.Name(), err))
		}
	}
	up := bgp.Session{
		Peer: c.settings.Name(), ASN: c.settings.ASN, Up: true, Since: time.Now(), IPv4: c.paths.ipv4, IPv6: c.paths.ipv6,
		GracefulRestart: router.gracefulRestart && c.settings.restartsGracefully(), BFD: c.bfdState(), Advertised: c.paths.ranges(),
	}
	c.log.Info("session is up", "asn", c.settings.ASN, "from", c.paths.self, "graceful_restart", up.GracefulRestart)
	c.show(func(state *bgp.Session) { *state, c.troubles = up, c.lasting })
}

// showBFD is for when BFD has had its time to come up.
func (c *connection) showBFD() {
	now, troubles := c.bfdState(), c.lasting
	if now == bgp.BFDDown {
		troubles = append(slices.Clone(troubles), fmt.Sprintf("the router at %s does not answer BFD; turn it on there, and let UDP port %d through",
			c.settings.Name(), c.bfd.socket.port))
	}
	c.show(func(state *bgp.Session) { state.BFD, c.troubles = now, troubles })
}

// missingFamilies is silent about an unnumbered router that wants only one family.
func (c *connection) missingFamilies(router *open) []string {
	switch {
	case c.settings.IPv4 && router.ipv4 && !c.paths.ipv4:
		return []string{fmt.Sprintf("the router at %s takes no IPv4 routes with an IPv6 next hop; turn on its extended next hop", c.settings.Name())}
	case !c.paths.ipv4 && !c.paths.ipv6:
		return []string{fmt.Sprintf("the router at %s takes no routes of this session's family", c.settings.Name())}
	}
	return nil
}

func (c *connection) bfdState() bgp.BFDState {
	switch {
	case !c.settings.BFD:
		return ""
	case c.bfd != nil && c.bfd.up.Load():
		return bgp.BFDUp
	}
	return bgp.BFDDown
}

// checkLink lets a session with a distant router be: that may have another way.
func (c *connection) checkLink() error {
	if !c.target.Direct {
		return nil
	}
	link, err := kernel.LinkByIndex(c.target.Link.Index)
	if err != nil {
		return err
	}
	return link.Check()
}

func (c *connection) cease(why string) {
	if c.engine.cease(why) != nil {
		return
	}
	select {
	case <-c.tap.closed:
	case <-time.After(goodbyeTimeout):
	}
}
