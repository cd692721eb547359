package nft

import (
	"fmt"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"vipd/internal/balance/rules"
)

// The sets, each with a suffix for its family.
const (
	setPorts     = "ports"     // port → the chain that takes its new connections, if its address is in setFronts
	setFronts    = "fronts"    // addresses that have ports, and that this host holds
	setBackends  = "backends"  // backends on other hosts
	setShared    = "shared"    // ports that are also backends
	setBalancers = "balancers" // addresses of all balancers
	setLandings  = "landings"  // another host's direct port → our own address
	setDirect    = "direct"    // addresses of direct backends
	setMarks     = "marks"     // shared or direct port → its translating IPVS service
	setKeeping   = "keeping"   // ports that keep the client's address
	setSeeing    = "seeing"    // their backends on other hosts
)

// layout is the content of the table.
type layout struct {
	table    *nftables.Table
	chains   map[string]chain
	sets     map[string]set
	counters map[string]bool
}

type chain struct {
	hook *hook // nil for a chain that is jumped to
	// version differs whenever the rules do, which saves building them to compare.
	version string
	rules   func() []clause
}

type hook struct {
	kind     nftables.ChainType
	at       *nftables.ChainHook
	priority nftables.ChainPriority
}

type set struct {
	key, value nftables.SetDatatype
	elements   map[string]string // a value is raw bytes, or a chain's name
	sticky     bool              // packets fill it, and vipd leaves its elements alone
}

func emptyLayout() layout {
	return layout{chains: map[string]chain{}, sets: map[string]set{}, counters: map[string]bool{}}
}

// lay designs the table. A new connection costs a fixed number of hash lookups
// however many ports there are. Later packets meet no rule, unless IPVS needs
// marks or some port has no live backend.
func lay(table *nftables.Table, want rules.Set, schedule bool) layout {
	l := emptyLayout()
	l.table = table
	for _, s := range want.Services {
		l.addService(s, schedule)
	}
	for _, landing := range want.Landings {
		f := familyOf(landing.To.Is6())
		key := portKey(landing.Front.Addr(), landing.Protocol, landing.Front.Port())
		l.set(setLandings, f, f.portType(), f.addr)[key] = string(landing.To.AsSlice())
	}
	for _, addr := range want.Balancers {
		if f := familyOf(addr.Is6()); l.has(setShared, f) {
			l.addAddr(setBalancers, addr)
		}
	}
	l.addRetired(want.Retired)
	l.addClientChains(want)
	l.addMovable(want.Services)
	l.addOneWayChain(want.Services)
	l.addHooks(want.CheckPriority)
	l.addRefusals(want.CheckPriority)
	l.addPassage(want.Passage)
	return l
}

func (l layout) has(name string, f family) bool {
	_, ok := l.sets[name+f.suffix]
	return ok
}

// set returns a set's elements, and makes the set if need be.
func (l layout) set(name string, f family, key, value nftables.SetDatatype) map[string]string {
	if !l.has(name, f) {
		l.sets[name+f.suffix] = set{key: key, value: value, elements: map[string]string{}}
	}
	return l.sets[name+f.suffix].elements
}

func (l layout) addAddr(name string, addr netip.Addr) {
	f := familyOf(addr.Is6())
	l.set(name, f, f.addr, nftables.TypeInvalid)[string(addr.AsSlice())] = ""
}

// addBaseSets adds the sets that every service needs. They exist even when empty, so
// that a change of health or of holder changes elements and leaves the NAT hooks alone.
func (l layout) addBaseSets(f family) {
	l.set(setPorts, f, f.portType(), nftables.TypeVerdict)
	l.set(setFronts, f, f.addr, nftables.TypeInvalid)
	l.set(setBackends, f, f.portType(), nftables.TypeInvalid)
}

func (l layout) addService(s rules.Service, schedule bool) {
	f := familyOf(s.IPv6)
	port := f.portType()
	addPorts := func(name string, kind nftables.SetDatatype, value string) {
		elements := l.set(name, f, port, kind)
		for _, addr := range s.Active {
			elements[portKey(addr, s.Protocol, s.Port)] = value
		}
	}

	l.addBaseSets(f)
	remote := l.set(setBackends, f, port, nftables.TypeInvalid)
	for _, addr := range s.Active {
		l.addAddr(setFronts, addr)
	}
	for _, b := range s.Backends {
		if !b.Local {
			remote[portKey(b.Addr.Addr(), s.Protocol, b.Addr.Port())] = ""
		}
		if b.SeesClients {
			l.set(setSeeing, f, port, nftables.TypeInvalid)[portKey(b.Addr.Addr(), s.Protocol, b.Addr.Port())] = ""
		}
		if s.Direct {
			l.addAddr(setDirect, b.Addr.Addr())
		}
		if schedule {
			l.counters[targetName(s.Name, b.Addr)] = true
		}
	}
	if s.SeesClients() {
		addPorts(setKeeping, nftables.TypeInvalid, "")
	}
	if s.Shared {
		l.set(setBalancers, f, f.addr, nftables.TypeInvalid)
		addPorts(setShared, nftables.TypeInvalid, "")
	}

	switch {
	case len(s.Live()) == 0 && len(s.Active) > 0:
		// IPVS would answer by ICMP, which the kernel limits to about one a second.
		addPorts(setRefusing, nftables.TypeInvalid, "")
	case len(s.Live()) > 0 && schedule:
		// A standby has these too. The kernel takes long over them, and a new holder would wait.
		ports := l.set(setPorts, f, port, nftables.TypeVerdict)
		for _, addr := range s.Addrs {
			ports[portKey(addr, s.Protocol, s.Port)] = s.Name
		}
		l.addScheduler(s)
	}
	if !schedule && (s.Shared || s.Direct) {
		addPorts(setMarks, nftables.TypeMark, string(native(s.Mark)))
	}
}

func (l layout) addHooks(checkPriority uint32) {
	var arrive, start, leave, markArriving, markStarting []clause
	for _, f := range families {
		name := func(set string) string { return set + f.suffix }
		if l.has(setShared, f) {
			forwarded, check := f.acceptForwarded(), f.acceptCheck(checkPriority)
			arrive, markArriving = append(arrive, forwarded), append(markArriving, forwarded)
			start, markStarting = append(start, check), append(markStarting, check)
		}
		if l.has(setSeeing, f) { // ahead of the masquerade
			leave = append(leave, join(f.match(), f.portIn(name(setSeeing)), jump(chainKeepClient)))
		}
		if l.has(setSources, f) { // likewise
			leave = append(leave, join(f.match(), f.portIn(name(setBackends)), f.translateSource()))
		}
		if l.has(setPorts, f) {
			// The rules come before the address, and a dead daemon's outlast it.
			held := join(f.destIn(name(setFronts)), destIsLocal(expr.CmpOpEq))
			balance := join(f.match(), held, f.mapPort(name(setPorts), unix.NFT_REG_VERDICT))
			arrive, start = append(arrive, balance), append(start, balance)
			// `ct status dnat` would miss what IPVS translates.
			leave = append(leave, join(f.match(), f.wasForFront(), f.portIn(name(setBackends)), clause{&expr.Masq{}}))
		}
		if l.has(setLandings, f) {
			// The address is never added, so this host answers no ARP or NDP for it.
			arrive = append(arrive, join(f.match(), destIsLocal(expr.CmpOpNeq), f.mapPort(name(setLandings), 1),
				clause{&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f.proto), RegAddrMin: 1}}))
		}
		if l.has(setMarks, f) {
			translate := join(f.mapPort(name(setMarks), 1), setMark())
			markStarting = append(markStarting, join(f.match(), destIsLocal(expr.CmpOpEq), translate))
			if l.has(setDirect, f) {
				markArriving = append(markArriving, join(f.match(), f.sourceIn(name(setDirect)), translate))
			}
			if l.has(setShared, f) {
				markArriving = append(markArriving, join(f.match(), f.portIn(name(setShared)), translate))
			}
		}
	}

	// The hooks' rules depend only on which sets exist.
	var present []bool
	for _, f := range families {
		for _, name := range []string{setShared, setPorts, setLandings, setDirect, setMarks, setSeeing, setSources} {
			present = append(present, l.has(name, f))
		}
	}
	add := func(name string, h *hook, content ...clause) {
		l.chains[name] = chain{hook: h, version: fmt.Sprint(present), rules: func() []clause { return content }}
	}
	nat, filter := nftables.ChainTypeNAT, nftables.ChainTypeFilter
	// Just ahead of the usual NAT priorities, so that the order is certain.
	add("prerouting", &hook{nat, nftables.ChainHookPrerouting, -105}, arrive...)
	add("output", &hook{nat, nftables.ChainHookOutput, -105}, start...)
	add("postrouting", &hook{nat, nftables.ChainHookPostrouting, 95}, leave...)
	if l.has(setMarks, ipv4) || l.has(setMarks, ipv6) {
		// IPVS schedules at input 99 and output -98. The mark lives only across
		// those points, so that the host's firewall and routing never see it.
		add("mark-input", &hook{filter, nftables.ChainHookInput, 97}, markArriving...)
		add("mark-output", &hook{filter, nftables.ChainHookOutput, -99}, markStarting...)
		add("unmark", &hook{filter, nftables.ChainHookOutput, -97}, unmark())
	}
}

// acceptForwarded lets what another balancer sends to a shared port reach the local server.
func (f family) acceptForwarded() clause {
	return join(f.match(), f.sourceIn(setBalancers+f.suffix), f.portIn(setShared+f.suffix), verdict(expr.VerdictAccept))
}

// acceptCheck does the same for this host's own checks.
func (f family) acceptCheck(priority uint32) clause {
	return join(f.match(), equal(meta(expr.MetaKeyPRIORITY), native(priority)...), f.portIn(setShared+f.suffix), verdict(expr.VerdictAccept))
}

func unmark() clause {
	return join(clause{
		meta(expr.MetaKeyMARK),
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: native(rules.MarkMask), Xor: native(0)},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: native(rules.MarkBase)},
		&expr.Immediate{Register: 1, Data: native(0)},
	}, setMark())
}
