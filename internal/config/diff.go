package config

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
)

// Change is one difference between two configurations.
type Change struct {
	Key          string `json:"key"`  // such as cluster.port or groups.web.addresses
	Text         string `json:"text"` // a sentence that starts with the key or its group
	NeedsRestart bool   `json:"needs_restart"`
}

var needsRestart = []string{"cluster.name", "cluster.bind", "cluster.port", "balancer.engine"}

// Diff says what changes from old to next. It never shows a key or a command.
func Diff(old, next *Config) []Change {
	var d changes
	a, b := old.view(), next.view()
	d.value("cluster.name", a.Cluster.Name, b.Cluster.Name)
	d.keys(old.Cluster.Keys, next.Cluster.Keys)
	d.set("cluster.peers", a.Cluster.Peers, b.Cluster.Peers)
	d.value("cluster.discover", a.Cluster.Discover, b.Cluster.Discover)
	d.value("cluster.bind", cmp.Or(a.Cluster.Bind, "automatic"), cmp.Or(b.Cluster.Bind, "automatic"))
	d.value("cluster.port", a.Cluster.Port, b.Cluster.Port)
	d.value("cluster.failover", a.Cluster.Failover, b.Cluster.Failover)
	d.value("cluster.lease", a.Cluster.Lease, b.Cluster.Lease)
	d.set("cluster.voters", a.Cluster.Voters, b.Cluster.Voters)
	d.value("cluster.fence", old.Cluster.Fence, next.Cluster.Fence)
	d.value("node.name", a.Node.Name, b.Node.Name)
	d.set("node.role", a.Node.Role, b.Node.Role)
	d.set("node.labels", labelPairs(a.Node.Labels), labelPairs(b.Node.Labels))
	d.value("announce.refresh", a.Announce.Refresh, b.Announce.Refresh)
	d.value("announce.rate", a.Announce.Rate, b.Announce.Rate)
	d.value("announce.table", old.Announce.Table, next.Announce.Table)
	d.bgp(old.BGP, next.BGP)
	d.value("balancer.engine", a.Balancer.Engine, b.Balancer.Engine)
	d.set("balancer.modules", a.Balancer.Modules, b.Balancer.Modules)
	d.value("control.group", cmp.Or(a.Control.Group, "none"), cmp.Or(b.Control.Group, "none"))
	d.value("metrics.listen", a.Metrics.Listen, b.Metrics.Listen)
	d.value("dns.listen", a.DNS.Listen, b.DNS.Listen)
	d.value("dns.zone", cmp.Or(a.DNS.Zone, "none"), cmp.Or(b.DNS.Zone, "none"))
	d.value("dns.ttl", a.DNS.TTL, b.DNS.TTL)
	d.value("kubernetes.kubeconfig", cmp.Or(a.Kubernetes.Kubeconfig, "none"), cmp.Or(b.Kubernetes.Kubeconfig, "none"))
	d.value("kubernetes.node", cmp.Or(a.Kubernetes.Node, "none"), cmp.Or(b.Kubernetes.Node, "none"))
	d.value("kubernetes.class", cmp.Or(a.Kubernetes.Class, "none"), cmp.Or(b.Kubernetes.Class, "none"))
	d.targets(old.Notify, next.Notify)
	d.value("log.level", a.Log.Level, b.Log.Level)

	name := func(g Group) string { return g.Name }
	before, after := index(old.Groups, name), index(next.Groups, name)
	for _, g := range old.Groups {
		if _, stays := after[g.Name]; !stays {
			d.add("groups."+g.Name, "is removed"+withAddresses(g))
		}
	}
	for _, g := range next.Groups {
		if was, existed := before[g.Name]; existed {
			d.group(was, g)
		} else {
			d.add("groups."+g.Name, "is added"+withAddresses(g))
		}
	}
	return d
}

type changes []Change

func (d *changes) add(key, text string) {
	*d = append(*d, Change{Key: key, Text: key + ": " + text, NeedsRestart: slices.Contains(needsRestart, key)})
}

func (d *changes) value(key string, old, next any) {
	if old != next {
		d.add(key, fmt.Sprintf("changes from %v to %v", old, next))
	}
}

func (d *changes) opaque(key string, old, next any) {
	if !reflect.DeepEqual(old, next) {
		d.add(key, "changes")
	}
}

func (d *changes) set(key string, old, next []string) {
	var parts []string
	if added := without(next, old); len(added) > 0 {
		parts = append(parts, "adds "+strings.Join(added, ", "))
	}
	if removed := without(old, next); len(removed) > 0 {
		parts = append(parts, "removes "+strings.Join(removed, ", "))
	}
	if len(parts) > 0 {
		d.add(key, strings.Join(parts, "; "))
	}
}

func (d *changes) keys(old, next []Key) {
	var parts []string
	if n := len(without(next, old)); n > 0 {
		parts = append(parts, fmt.Sprintf("adds %d", n))
	}
	if n := len(without(old, next)); n > 0 {
		parts = append(parts, fmt.Sprintf("removes %d", n))
	}
	if len(old) > 0 && len(next) > 0 && old[0] != next[0] {
		parts = append(parts, "encrypts with another key")
	}
	if len(parts) > 0 {
		d.add("cluster.key", strings.Join(parts, "; "))
	}
}

func (d *changes) group(old, next Group) {
	key := "groups." + next.Name
	a, b := old.view(), next.view()
	d.addresses(key, old.Addresses, next.Addresses)
	d.value(key+".role", orAny(a.Role...), orAny(b.Role...))
	d.value(key+".nodes", orAny(a.Nodes...), orAny(b.Nodes...))
	d.value(key+".selector", orAny(a.Selector), orAny(b.Selector))
	d.value(key+".interface", cmp.Or(a.Interface, "automatic"), cmp.Or(b.Interface, "automatic"))
	d.value(key+".mode", a.Mode, b.Mode)
	d.value(key+".priority", a.Priority, b.Priority)
	d.value(key+".preempt", a.Preempt, b.Preempt)
	d.opaque(key+".checks", old.Checks, next.Checks)
	d.value(key+".primary", a.Primary, b.Primary)
	d.value(key+".quorum", a.Quorum, b.Quorum)
	d.value(key+".if_all_fail", a.IfAllFail, b.IfAllFail)
	d.opaque(key+".on_acquire", old.OnAcquire, next.OnAcquire)
	d.opaque(key+".on_release", old.OnRelease, next.OnRelease)
	d.opaque(key+".on_standby", old.OnStandby, next.OnStandby)
	d.value(key+".user", cmp.Or(a.User, "root"), cmp.Or(b.User, "root"))
	d.value(key+".mac", cmp.Or(a.MAC, "the link's own"), cmp.Or(b.MAC, "the link's own"))
	d.value(key+".bulk", a.Bulk, b.Bulk)
	d.set(key+".routes", convert(old.Routes, Route.String), convert(next.Routes, Route.String))
	d.set(key+".rules", convert(old.Rules, Rule.String), convert(next.Rules, Rule.String))
	d.value(key+".egress", a.Egress, b.Egress)
	d.value(key+".connections", old.Connections, next.Connections)
	d.value(key+".kubernetes", a.Kubernetes, b.Kubernetes)
	d.value(key+".routed", a.Routed, b.Routed)
	d.attributes(key+".bgp", a.BGP, b.BGP)

	name := func(p Port) string { return p.key().String() }
	d.set(key+".ports", convert(old.Ports, name), convert(next.Ports, name))
	before := index(old.Ports, Port.key)
	for _, p := range next.Ports {
		if was, existed := before[p.key()]; existed {
			if parts := portChanges(was, p); len(parts) > 0 {
				d.add(key+".ports", name(p)+" changes its "+joinWords(parts, "and"))
			}
		}
	}
}

func (d *changes) addresses(group string, old, next []Address) {
	addr := func(a Address) netip.Addr { return a.Addr }
	before, after := index(old, addr), index(next, addr)
	var added, removed, altered, newMAC []Address
	for _, a := range old {
		if _, stays := after[a.Addr]; !stays {
			removed = append(removed, a)
		}
	}
	for _, a := range next {
		was, existed := before[a.Addr]
		if !existed {
			added = append(added, a)
			continue
		}
		if was.MAC != a.MAC {
			newMAC = append(newMAC, a)
		}
		if was.MAC = a.MAC; was != a {
			altered = append(altered, a)
		}
	}
	say := func(verb string, all []Address) {
		if len(all) > 0 {
			*d = append(*d, Change{Key: group + ".addresses", Text: group + ": " + verb + " " + FormatAddresses(all)})
		}
	}
	say("adds", added)
	say("removes", removed)
	say("changes the interface, subnet or block of", altered)
	say("changes the MAC of", newMAC)
	if len(added)+len(removed)+len(altered)+len(newMAC) == 0 && !slices.Equal(old, next) {
		say("changes the order to", next)
	}
}

func portChanges(old, next Port) []string {
	var parts []string
	for name, same := range map[string]bool{
		"backends":    reflect.DeepEqual(old.view().Backends, next.view().Backends),
		"check":       reflect.DeepEqual(old.Check, next.Check),
		"forward":     old.Forward == next.Forward,
		"masquerade":  old.KeepsClient == next.KeepsClient,
		"persistence": old.Persistence == next.Persistence,
		"scheduler":   old.Scheduler == next.Scheduler,
	} {
		if !same {
			parts = append(parts, name)
		}
	}
	return sortedSet(parts)
}

func withAddresses(g Group) string {
	if len(g.Addresses) == 0 {
		return ""
	}
	return ", with " + FormatAddresses(g.Addresses)
}

func orAny(words ...string) string { return cmp.Or(strings.Join(words, ","), "any") }

func labelPairs(labels map[string]string) []string {
	return convert(slices.Sorted(maps.Keys(labels)), func(key string) string { return key + "=" + labels[key] })
}

func without[T comparable](all, drop []T) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return slices.Contains(drop, item) })
}

func index[K comparable, T any](items []T, key func(T) K) map[K]T {
	byKey := make(map[K]T, len(items))
	for _, item := range items {
		byKey[key(item)] = item
	}
	return byKey
}

// KeepRunning gives next the values of old for the settings that need a restart.
func KeepRunning(old, next *Config) {
	for i, p := range next.Cluster.Peers {
		if p.Port == next.Cluster.Port {
			next.Cluster.Peers[i].Port = old.Cluster.Port
		}
	}
	next.Cluster.Name, next.Cluster.Bind, next.Cluster.Port = old.Cluster.Name, old.Cluster.Bind, old.Cluster.Port
	next.Balancer.Engine = old.Balancer.Engine
}
