// Package ipvs keeps vipd's IPVS services, and touches no others.
package ipvs

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/cloudflare/ipvs"
	"github.com/cloudflare/ipvs/netmask"

	"vipd/internal/balance/rules"
	"vipd/internal/config"
	"vipd/internal/problem"
)

// ownerFlag marks a service as vipd's. The kernel stores flags that it has no
// use for and gives them back, so the mark lasts exactly as long as the service.
const ownerFlag ipvs.Flags = 1 << 30

// key identifies a service to the kernel: by mark, or else by port.
type key struct {
	front    netip.AddrPort
	protocol ipvs.Protocol
	mark     uint32
	family   ipvs.AddressFamily
}

func keyOf(s ipvs.Service) key {
	if s.FWMark != 0 {
		return key{mark: s.FWMark, family: s.Family}
	}
	return key{front: netip.AddrPortFrom(s.Address, s.Port), protocol: s.Protocol, family: s.Family}
}

func (k key) String() string {
	if k.mark != 0 {
		return fmt.Sprintf("with mark %#x", k.mark)
	}
	if k.protocol == ipvs.UDP {
		return "udp " + k.front.String()
	}
	return "tcp " + k.front.String()
}

// service is a kernel service with its destinations.
type service struct {
	ipvs.Service
	dests map[netip.AddrPort]ipvs.Destination
	// drains says that a destination that is out stays, at weight 0, while it has
	// connections. Deleting it would end them.
	drains bool
	// lost are the destinations that go at once even so.
	lost map[netip.AddrPort]bool
}

// services returns the kernel services that make up s on the given addresses.
func services(s rules.Service, addrs []netip.Addr) []service {
	if len(addrs) == 0 {
		return nil
	}
	base := ipvs.Service{Family: ipvs.INET, Netmask: netmask.MaskFrom(32, 32), Scheduler: s.Scheduler, Flags: ownerFlag}
	if s.IPv6 {
		base.Family, base.Netmask = ipvs.INET6, netmask.MaskFrom(128, 128)
	}
	if s.Persistence > 0 {
		base.Flags |= ipvs.ServicePersistent
		base.Timeout = uint32((s.Persistence + time.Second - 1) / time.Second)
	}
	if s.Scheduler == "sh" || s.Scheduler == "mh" {
		// Without this fallback, a client that hashes to weight 0 is refused.
		base.Flags |= ipvs.ServiceSchedulerOpt1
	}
	// A UDP flow never ends by itself, so it must be moved. dh has no fallback.
	drains := s.Protocol == config.TCP && s.Scheduler != "dh"
	build := func(kernel ipvs.Service, direct bool) service {
		dests, lost := map[netip.AddrPort]ipvs.Destination{}, map[netip.AddrPort]bool{}
		for _, b := range s.Backends {
			d := ipvs.Destination{Address: b.Addr.Addr(), Port: b.Addr.Port(), Family: base.Family, FwdMethod: ipvs.Masquerade}
			// A local backend is translated, so that like the other members it may
			// listen on the host's own address. It still sees the client's.
			if direct && !b.Local {
				d.FwdMethod = ipvs.DirectRoute
			}
			if b.Live {
				d.Weight = uint32(b.Weight)
			}
			if b.Lost {
				lost[b.Addr] = true
			} else if b.Live || drains {
				dests[b.Addr] = d
			}
		}
		return service{kernel, dests, drains, lost}
	}

	var all []service
	if s.Shared || s.Direct {
		kernel := base
		kernel.FWMark = s.Mark
		all = append(all, build(kernel, false))
	}
	if s.Shared {
		return all // a service by port would also take what other balancers send
	}
	for _, addr := range addrs {
		kernel := base
		kernel.Address, kernel.Port, kernel.Protocol = addr, s.Port, ipvs.Protocol(rules.Number(s.Protocol))
		all = append(all, build(kernel, s.Direct))
	}
	return all
}

// Services writes the kernel's services. It is not safe for concurrent use.
type Services struct {
	client ipvs.Client
	// have is our part of the kernel's state, as last read or written.
	have    map[key]service
	foreign map[key]bool
	fresh   bool   // have needs no reading
	digest  uint64 // of the kernel's listing, taken before have was read
	drained time.Time
	drain   bool // some destination waits for its connections to end
	// differed says that a reading since the last Apply found a service of ours changed or gone.
	differed bool
}

// New returns a writer that has not yet opened IPVS.
func New() *Services { return &Services{} }

// Apply makes the kernel match want, on its active addresses. A standby has no
// services: IPVS would take its own clients' connections, and cannot deliver
// those to a local backend unless the address is local too.
//
// It returns a problem for each service that someone else has defined, and
// whether it found a service of ours changed or gone.
func (v *Services) Apply(want rules.Set) (taken []problem.Problem, restored bool, err error) {
	if err := v.refresh(); err != nil {
		return nil, false, err
	}
	restored, v.differed = v.differed, false
	v.drain, v.drained = false, time.Now()
	wanted := map[key]bool{}
	var first error
	for _, s := range want.Services {
		for _, next := range services(s, s.Active) {
			k := keyOf(next.Service)
			if v.foreign[k] {
				taken = append(taken, problem.New(problem.IPVSServiceTaken, problem.OfPort(s.Group, s.Port, string(s.Protocol)),
					"Port %d/%s of group %s is not balanced by vipd: another program has made the IPVS service %s.", s.Port, s.Protocol, s.Group, k))
				continue
			}
			wanted[k] = true
			if err := v.write(next); err != nil && first == nil {
				first = fmt.Errorf("write the IPVS service %s: %w", k, err)
			}
		}
	}
	inUse := sync.OnceValue(func() map[key]bool { return mayCarry(want) })
	for k, old := range v.have {
		if wanted[k] {
			continue
		}
		if inUse()[k] {
			open, err := v.windDown(old.Service)
			if err != nil && first == nil {
				first = fmt.Errorf("drain the IPVS service %s: %w", k, err)
			}
			if open || err != nil {
				continue
			}
		}
		v.digest = 0
		if err := v.client.RemoveService(old.Service); err == nil {
			delete(v.have, k)
		} else if first == nil {
			first = fmt.Errorf("remove the IPVS service %s: %w", k, err)
		}
	}
	v.fresh = first == nil
	return taken, restored, first
}

// refresh opens IPVS and reads it, as far as either is needed.
func (v *Services) refresh() (err error) {
	if v.client == nil {
		if v.client, err = ipvs.New(); err != nil {
			v.client = nil
			return fmt.Errorf("open IPVS: %w", err)
		}
	}
	if v.fresh && v.have != nil {
		return nil
	}
	return v.read()
}

func (v *Services) read() error {
	v.digest, _ = digest()
	listed, err := list(v.client)
	if err != nil {
		return err
	}
	have, foreign := map[key]service{}, map[key]bool{}
	for _, s := range listed {
		k := keyOf(s)
		// ipvsadm drops the flag when it edits or restores a service of ours.
		if _, ours := v.have[k]; !ours && s.Flags&ownerFlag == 0 {
			foreign[k] = true
			continue
		}
		dests, err := destinations(v.client, s)
		if err != nil {
			return err
		}
		found := service{Service: s, dests: map[netip.AddrPort]ipvs.Destination{}}
		for addr, d := range dests {
			found.dests[addr] = d.Destination
		}
		have[k] = found
	}
	for k, old := range v.have {
		v.differed = v.differed || old.Service != have[k].Service || !maps.Equal(old.dests, have[k].dests)
	}
	v.have, v.foreign, v.fresh = have, foreign, true
	return nil
}

func (v *Services) write(next service) error {
	k := keyOf(next.Service)
	old, exists := v.have[k]
	if !exists || old.Service != next.Service {
		v.digest = 0
		change := v.client.UpdateService
		if !exists {
			change, old.dests = v.client.CreateService, map[netip.AddrPort]ipvs.Destination{}
		}
		if err := change(next.Service); errors.Is(err, os.ErrNotExist) {
			return missingScheduler(next.Scheduler)
		} else if err != nil {
			return err
		}
		old.Service = next.Service
		v.have[k] = old
	}
	set := func(addr netip.AddrPort, d ipvs.Destination) error {
		was, exists := old.dests[addr]
		if was == d {
			return nil
		}
		v.digest = 0
		change := v.client.UpdateDestination
		if !exists {
			change = v.client.CreateDestination
		}
		if err := change(next.Service, d); err != nil {
			return fmt.Errorf("backend %s: %w", addr, err)
		}
		old.dests[addr] = d
		return nil
	}
	// Live ones first, so that there is never a moment with none.
	for _, live := range []bool{true, false} {
		for addr, d := range next.dests {
			if d.Weight > 0 == live {
				if err := set(addr, d); err != nil {
					return err
				}
			}
		}
	}

	var counts map[netip.AddrPort]ipvs.DestinationExtended
	for addr, d := range old.dests {
		if _, ok := next.dests[addr]; ok {
			continue
		}
		if next.drains && !next.lost[addr] {
			d.Weight = 0
			err := set(addr, d)
			if err == nil && counts == nil {
				counts, err = destinations(v.client, next.Service)
			}
			if err != nil {
				return err
			}
			// A half-closed connection counts as inactive, and may still carry data.
			if c := counts[addr]; c.ActiveConnections+c.InactiveConnections > 0 {
				v.drain = true
				continue
			}
		}
		v.digest = 0
		if err := v.client.RemoveDestination(next.Service, d); err != nil {
			return fmt.Errorf("remove backend %s: %w", addr, err)
		}
		delete(old.dests, addr)
	}
	return nil
}

// Stale reports whether Apply may have work to do although nothing new is
// wanted. IPVS sends no events, so the caller must keep asking.
func (v *Services) Stale() bool {
	// A write clears the digest: one taken after it could hide another's change.
	if now, err := digest(); err != nil || now != v.digest {
		v.fresh = false
	}
	return !v.fresh || v.drain && time.Since(v.drained) > 5*time.Second
}

// Idle reports whether no service is ours, so that there is none to watch.
func (v *Services) Idle() bool { return v.fresh && len(v.have) == 0 }

// Remove deletes every service of ours, an earlier process's included. It does
// not load IPVS to look.
func (v *Services) Remove() error {
	if !loaded() {
		v.fresh = true
		return nil
	}
	v.fresh = false
	_, _, err := v.Apply(rules.Set{})
	return err
}

// Close lets go of the kernel and leaves the services in it. Apply may follow.
func (v *Services) Close() {
	if v.client != nil {
		hangUp(v.client)
	}
	v.client, v.fresh = nil, false
}

func hangUp(c ipvs.Client) {
	if closer, ok := c.(io.Closer); ok {
		closer.Close()
	}
}
