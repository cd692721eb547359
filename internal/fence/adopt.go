package fence

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/nldump"
	"vipd/internal/order"
)

// readTries is how often a listing is begun. A change to any table of the host interrupts it.
const readTries = 5

// adopt takes over the gates that an earlier process left. Open ones stay open while their tickets run.
func (g *gates) adopt() ([]election.Gate, error) {
	if exist, err := tablesExist(g.tables.name); err != nil || !exist {
		return nil, err
	}
	if err := g.tables.claim(); err != nil {
		return nil, err
	}
	began := time.Now()
	found, err := readLeftovers(g.tables.name)
	if err != nil {
		return nil, fmt.Errorf("read the nftables tables %s: %w", g.tables.name, err)
	}
	if len(found.gates) == 0 {
		return nil, g.deleteTables()
	}
	g.noteTracking()
	g.numbers.continueAfter(found.numbers())
	for addr, number := range found.gates {
		if g.byAddr[addr] = (gate{}); found.left[number] > 0 {
			g.byAddr[addr] = gate{ticket: ticket{number: number, ends: began.Add(found.left[number])}}
		}
	}
	// The tables had no owner for a while, so nothing but their tickets is trusted.
	if g.written = g.tables.commit(g.queueAll) == nil; !g.written {
		for addr := range g.byAddr {
			g.byAddr[addr] = gate{}
		}
		if err := g.rewrite(); err != nil {
			return nil, err
		}
	}
	var adopted []election.Gate
	for _, addr := range order.Sorted(slices.Values(g.all()), netip.Addr.Compare) {
		adopted = append(adopted, election.Gate{Addr: addr, Left: found.left[g.current(addr)]})
	}
	return adopted, nil
}

// tablesExist asks one question. The balancer asks nftables at every start too, so this loads no further module.
func tablesExist(name string) (exist bool, err error) {
	err = list(unix.NFT_MSG_GETTABLE, unix.NFPROTO_UNSPEC, name, nil, func([]byte) { exist = true })
	for _, noNftables := range []error{unix.EPROTONOSUPPORT, unix.EAFNOSUPPORT, unix.EINVAL, unix.EOPNOTSUPP} {
		if errors.Is(err, noNftables) {
			return false, nil
		}
	}
	if err != nil {
		return false, fmt.Errorf("%w: %w", errNotListed, err)
	}
	return exist, nil
}

var errNotListed = errors.New("cannot list the nftables tables")

// leftovers is what the table of IP has. That of ARP follows from it.
type leftovers struct {
	gates map[netip.Addr]uint32    // the ticket that each points at, or 0
	left  map[uint32]time.Duration // of each ticket that runs
}

func (l leftovers) numbers() map[uint32]bool {
	all := map[uint32]bool{}
	for _, number := range l.gates {
		all[number] = true
	}
	for number := range l.left {
		all[number] = true
	}
	return all
}

func readLeftovers(table string) (leftovers, error) {
	found := leftovers{map[netip.Addr]uint32{}, map[uint32]time.Duration{}}
	if err := list(unix.NFT_MSG_GETCHAIN, unix.NFPROTO_INET, table, nil, found.addChain); err != nil {
		return found, err
	}
	if err := list(unix.NFT_MSG_GETRULE, unix.NFPROTO_INET, table, nil, found.addRule); err != nil {
		return found, err
	}
	set := nl.NewRtAttr(unix.NFTA_SET_ELEM_LIST_SET, nl.ZeroTerminated(setTickets)).Serialize()
	err := list(unix.NFT_MSG_GETSETELEM, unix.NFPROTO_INET, table, set, found.addTickets)
	if errors.Is(err, unix.ENOENT) { // with no tickets, every gate is shut
		err = nil
	}
	return found, err
}

func (l leftovers) addChain(attrs []byte) {
	if addr, ok := parseGateName(text(attrs, unix.NFTA_CHAIN_NAME)); ok {
		l.gates[addr] = 0
	}
}

func (l leftovers) addRule(attrs []byte) {
	addr, isGate := parseGateName(text(attrs, unix.NFTA_RULE_CHAIN))
	firstExpr := nldump.Find(attrs, unix.NFTA_RULE_EXPRESSIONS, unix.NFTA_LIST_ELEM)
	offset := nldump.Find(firstExpr, unix.NFTA_EXPR_DATA, unix.NFTA_NG_OFFSET)
	if isGate && text(firstExpr, unix.NFTA_EXPR_NAME) == "numgen" && len(offset) == 4 {
		l.gates[addr] = binary.BigEndian.Uint32(offset)
	}
}

func (l leftovers) addTickets(attrs []byte) {
	elements, _ := nl.ParseRouteAttr(nldump.Find(attrs, unix.NFTA_SET_ELEM_LIST_ELEMENTS)) // a ticket that is missed shuts its gate
	for _, e := range elements {
		key, left := nldump.Find(e.Value, unix.NFTA_SET_ELEM_KEY, unix.NFTA_DATA_VALUE), nldump.Find(e.Value, unix.NFTA_SET_ELEM_EXPIRATION)
		if len(key) == 4 && len(left) == 8 && binary.NativeEndian.Uint32(key) != 0 {
			l.left[binary.NativeEndian.Uint32(key)] = time.Duration(binary.BigEndian.Uint64(left)) * time.Millisecond
		}
	}
}

func text(attrs []byte, kind uint16) string { return unix.ByteSliceToString(nldump.Find(attrs, kind)) }

// list calls visit with the attributes of a table's objects of one kind. It may visit one twice.
func list(kind uint16, family byte, table string, more []byte, visit func(attrs []byte)) (err error) {
	// Attribute 1 names the table in every kind of message.
	name := nl.NewRtAttr(unix.NFTA_TABLE_NAME, nl.ZeroTerminated(table)).Serialize()
	request := nldump.Request{
		Family: unix.NETLINK_NETFILTER, Type: unix.NFNL_SUBSYS_NFTABLES<<8 | kind,
		Body: slices.Concat([]byte{family, unix.NFNETLINK_V0, 0, 0}, name, more),
	}
	for range readTries {
		err = nldump.Each(request, func(m nldump.Message) bool {
			if len(m.Body) > nl.SizeofNfgenmsg && text(m.Body[nl.SizeofNfgenmsg:], unix.NFTA_TABLE_NAME) == table {
				visit(m.Body[nl.SizeofNfgenmsg:])
			}
			return true
		})
		if !errors.Is(err, nldump.ErrInterrupted) {
			break
		}
	}
	return err
}
