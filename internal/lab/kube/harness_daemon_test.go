//go:build kube

package kube

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"vipd/internal/lab"
)

// status is what vipd status --json says about Kubernetes.
type status struct {
	Groups []struct {
		Addresses []struct {
			Address  netip.Addr
			Services []string
		}
	}
	Services []serviceStatus
	Problems []problem
}

type serviceStatus struct {
	Name      string
	Addresses []netip.Addr
	Local     bool
	Trouble   string
}

type problem struct{ Kind, Subject, Text string }

// servicesAt returns the names that the status gives for an address.
func (s status) servicesAt(addr netip.Addr) []string {
	for _, group := range s.Groups {
		for _, a := range group.Addresses {
			if a.Address == addr {
				return a.Services
			}
		}
	}
	return nil
}

// service returns the entry of a Service of the namespace default, or the zero entry.
func (s status) service(name string) serviceStatus {
	for _, entry := range s.Services {
		if entry.Name == "default/"+name {
			return entry
		}
	}
	return serviceStatus{}
}

// has reports whether a problem of that kind has the words in its text.
func (s status) has(kind, words string) bool {
	return slices.ContainsFunc(s.Problems, func(p problem) bool { return p.Kind == kind && strings.Contains(p.Text, words) })
}

// ask runs a vipd command with --json, and reads its output.
func ask[V any](t lab.T, h *lab.Host, command string, args ...string) (answer V) {
	t.Helper()
	must(t, json.Unmarshal([]byte(h.MustVipd(command, append(args, "--json")...)), &answer))
	return answer
}

func (c *cluster) waitStatus(h *lab.Host, what string, ok func(status) bool) status {
	c.t.Helper()
	return waitFor(c.t, fmt.Sprintf("the status of %s to show %s", h, what), func() status { return ask[status](c.t, h, "status") }, ok)
}

func (c *cluster) waitProblem(h *lab.Host, kind, words string) {
	c.t.Helper()
	c.waitStatus(h, fmt.Sprintf("%s with %q", kind, words), func(s status) bool { return s.has(kind, words) })
}

// waitCompanionWell waits until the host's daemon has no complaint about its vipd-kube.
func (c *cluster) waitCompanionWell(h *lab.Host) {
	c.t.Helper()
	c.waitStatus(h, "a working vipd-kube", func(s status) bool {
		return !s.has("companion-missing", "") && !s.has("companion-trouble", "")
	})
}

// waitHeld waits until the kernels have the addresses, and every daemon knows that.
func (c *cluster) waitHeld(addrs ...netip.Addr) {
	c.t.Helper()
	c.lab.WaitPlacement(addrs...)
	for _, h := range c.nodes {
		h.WaitStatus("a holder for each address", func(s lab.Status) bool {
			return !slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return s.Holder(addr) == "" })
		})
	}
}

// waitPlaced is waitHeld, until every vipd-kube knows too. Before that, it may pass over
// the lowest free address.
func (c *cluster) waitPlaced(addrs ...netip.Addr) {
	c.t.Helper()
	c.waitHeld(addrs...)
	// A vipd-kube that has told its daemon of this Service has had the daemon's news in return.
	c.create("probe", inGroup("nowhere"))
	for _, h := range c.nodes {
		c.waitStatus(h, "the probe", func(s status) bool { return s.service("probe").Trouble != "" })
	}
	c.deleteService("probe")
}

// why is the output of vipd why --json.
type why struct{ Hosts []verdict }

type verdict struct {
	Name, Reason, Text string
	Eligible           bool
}

// nothingAgainst reports whether each of the hosts is eligible and healthy.
func (w why) nothingAgainst(hosts ...*lab.Host) bool {
	for _, h := range hosts {
		if !slices.ContainsFunc(w.Hosts, func(v verdict) bool { return v.Name == h.Name && v.Eligible && v.Reason == "" }) {
			return false
		}
	}
	return true
}

// waitEligible waits until the hosts agree that each of them may hold the group.
func (c *cluster) waitEligible(group string, hosts ...*lab.Host) {
	c.t.Helper()
	for _, h := range hosts {
		waitFor(c.t, fmt.Sprintf("%s to count %v as eligible for %s", h, hosts, group),
			func() why { return ask[why](c.t, h, "why", group) },
			func(w why) bool { return w.nothingAgainst(hosts...) })
	}
}

// wantOnlyOn fails if a kernel of any other machine got an address.
func wantOnlyOn(t lab.T, holding lab.Holding, allowed ...*lab.Host) {
	t.Helper()
	for _, change := range holding.Changes {
		if !slices.Contains(allowed, change.Host) {
			t.Errorf("want the addresses only on %v: %v", allowed, change)
		}
	}
}

func wantNoChange(t lab.T, holding lab.Holding) {
	t.Helper()
	if len(holding.Changes) > 0 {
		t.Errorf("want no address added or removed: %v", holding)
	}
}
