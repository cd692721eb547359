package ndp

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/nftconn"
)

const (
	leaseSet = "lease"
	// collectEvery is how often the kernel wakes to free a lease that has timed out.
	collectEvery = time.Minute
	// priority is after the usual filters of the ingress hook, so that what they drop gets no answer.
	priority = 1000
	// mostTargets is the size of a link's set. With a size, the kernel makes the set's hash table once, and
	// does not grow it during a failover. A file has at most a third as many, and a reload can double that.
	mostTargets = 3 * 4096
)

// table is the cluster's nftables table, and the sockets for it.
type table struct {
	name     string
	tampered func()
	conn     *netlink.Conn
	watch    *nftconn.Watch
	links    map[int]link // that have rules
	known    bool         // the kernel has what was last written
	mayExist bool
}

func (t *table) intact() bool {
	if t.watch != nil && t.watch.TakeChange() {
		t.known = false
	}
	return t.known
}

func (t *table) batch() batch {
	return batch{Batch: nftconn.Batch{Table: &nftables.Table{Name: t.name, Family: nftables.TableFamilyNetdev}}}
}

// replace writes the whole table. With no links, it deletes it.
func (t *table) replace(links map[int]link, held []target, lease time.Duration) error {
	t.intact() // earlier changes no longer matter
	b := t.batch()
	b.AddTable()
	b.DeleteTable()
	if len(links) > 0 {
		b.AddTable()
		b.addLeaseSet()
	}
	for _, l := range links {
		b.addTargetSet(l.index)
		for _, c := range l.chains() {
			b.addChain(c)
		}
	}
	if len(held) > 0 {
		b.addTargets(held)
		b.addLease(lease)
	}
	if err := t.commit(&b); err != nil {
		return err
	}
	t.links, t.known, t.mayExist = links, len(links) > 0, len(links) > 0
	if len(links) == 0 {
		t.close()
	}
	return nil
}

func (t *table) commit(b *batch) error {
	if b.Len() == 0 {
		return nil
	}
	err := t.open()
	if err == nil {
		err = b.Send(t.conn)
	}
	if err != nil {
		t.known = false
		t.hangUp()
		return fmt.Errorf("write the nftables table netdev %s: %w", t.name, err)
	}
	return nil
}

func (t *table) open() (err error) {
	if t.watch == nil {
		isNetdev := func(family byte) bool { return family == unix.NFPROTO_NETDEV }
		if t.watch, err = nftconn.StartWatch(t.name, isNetdev, t.tampered); err != nil {
			return err
		}
	}
	if t.conn != nil {
		return nil
	}
	if t.conn, err = nftconn.Dial(); err != nil {
		return err
	}
	return t.watch.Ignore(t.conn)
}

// hangUp does not wait, since the kernel first finishes freeing what was deleted.
func (t *table) hangUp() {
	if t.conn != nil {
		go t.conn.Close()
		t.conn = nil
	}
}

func (t *table) close() {
	t.hangUp()
	if t.watch != nil {
		go t.watch.Stop()
	}
	t.watch, t.known = nil, false
}

// batch is one transaction.
type batch struct {
	nftconn.Batch
	deleted []target
}

type attrs = nftconn.Attrs

func setOf(link int) string { return fmt.Sprint("held_", link) }

func (b *batch) addSet(name string, key nftables.SetDatatype, keyLength uint32, more func(attrs)) {
	b.Add(unix.NFT_MSG_NEWSET, netlink.Create, func(a attrs) {
		a.String(unix.NFTA_SET_NAME, name)
		a.Uint32(unix.NFTA_SET_ID, uint32(b.Len()))
		a.Uint32(unix.NFTA_SET_KEY_TYPE, key.GetNFTMagic())
		a.Uint32(unix.NFTA_SET_KEY_LEN, keyLength)
		more(a)
	})
}

func (b *batch) addLeaseSet() {
	b.addSet(leaseSet, nftables.TypeInetProto, 1, func(a attrs) {
		a.Uint32(unix.NFTA_SET_FLAGS, unix.NFT_SET_TIMEOUT)
		a.Uint32(unix.NFTA_SET_GC_INTERVAL, uint32(collectEvery.Milliseconds()))
	})
}

// addTargetSet adds a set of "typeof @nh,384,128". The nft program lists the rules' fields
// as plain numbers, and could not load its own listing if the set's were addresses.
func (b *batch) addTargetSet(link int) {
	// These numbers are nft's. The kernel only stores the note.
	const (
		keyOrder, keyType               = 0, 3
		kind, details                   = 0, 1
		protocol, part, base, at, width = 0, 1, 2, 3, 4
		orderBig, kindPayload, network  = 2, 7, 2
	)
	put := userdata.AppendUint32
	payload := slices.Concat(put(nil, protocol, 0), put(nil, part, 0),
		put(nil, base, network), put(nil, at, 8*targetAddr.offset), put(nil, width, 8*targetAddr.length))
	note := userdata.Append(put(nil, keyOrder, orderBig), keyType, userdata.Append(put(nil, kind, kindPayload), details, payload))
	b.addSet(setOf(link), nftables.TypeInteger, targetAddr.length, func(a attrs) {
		a.Bytes(unix.NFTA_SET_USERDATA, note)
		nftconn.Nest(a, unix.NFTA_SET_DESC, func(a attrs) { a.Uint32(unix.NFTA_SET_DESC_SIZE, mostTargets) })
	})
}

func (b *batch) addChain(c chain) {
	b.Add(unix.NFT_MSG_NEWCHAIN, netlink.Create, func(a attrs) {
		a.String(unix.NFTA_CHAIN_NAME, c.name)
		if c.device == "" {
			return
		}
		a.String(unix.NFTA_CHAIN_TYPE, string(nftables.ChainTypeFilter))
		nftconn.Nest(a, unix.NFTA_CHAIN_HOOK, func(a attrs) {
			a.Uint32(unix.NFTA_HOOK_HOOKNUM, unix.NF_NETDEV_INGRESS)
			a.Int32(unix.NFTA_HOOK_PRIORITY, priority)
			a.String(unix.NFTA_HOOK_DEV, c.device)
		})
	})
	for _, r := range c.rules {
		b.Add(unix.NFT_MSG_NEWRULE, netlink.Create|netlink.Append, func(a attrs) {
			a.String(unix.NFTA_RULE_CHAIN, c.name)
			nftconn.Nest(a, unix.NFTA_RULE_EXPRESSIONS, func(a attrs) {
				for _, e := range r {
					addExpression(a, e)
				}
			})
		})
	}
}

// addExpression encodes a write to the IPv6 header by hand. The library drops the checksum's flags from it.
func addExpression(a attrs, e expr.Any) {
	write, ok := e.(*expr.Payload)
	if !ok || write.CsumFlags == 0 {
		a.Do(netlink.Nested|unix.NFTA_LIST_ELEM, func() ([]byte, error) { return expr.Marshal(unix.NFPROTO_NETDEV, e) })
		return
	}
	nftconn.Nest(a, unix.NFTA_LIST_ELEM, func(a attrs) {
		a.String(unix.NFTA_EXPR_NAME, "payload")
		nftconn.Nest(a, unix.NFTA_EXPR_DATA, func(a attrs) {
			a.Uint32(unix.NFTA_PAYLOAD_SREG, write.SourceRegister)
			a.Uint32(unix.NFTA_PAYLOAD_BASE, uint32(write.Base))
			a.Uint32(unix.NFTA_PAYLOAD_OFFSET, write.Offset)
			a.Uint32(unix.NFTA_PAYLOAD_LEN, write.Len)
			a.Uint32(unix.NFTA_PAYLOAD_CSUM_FLAGS, write.CsumFlags)
		})
	})
}

func (b *batch) addTargets(set []target) { b.targets(unix.NFT_MSG_NEWSETELEM, netlink.Create, set) }

func (b *batch) deleteTargets(set []target) {
	b.targets(unix.NFT_MSG_DELSETELEM, 0, set)
	b.deleted = append(b.deleted, set...)
}

// targets encodes by hand. The library's nesting takes longer than the kernel does.
func (b *batch) targets(kind int, flags netlink.HeaderFlags, set []target) {
	const header, addrLength = unix.SizeofNlAttr, 16
	var prefix []byte // of each element: three attributes, one within the other
	for i, kind := range []uint16{netlink.Nested | unix.NFTA_LIST_ELEM, netlink.Nested | unix.NFTA_SET_ELEM_KEY, unix.NFTA_DATA_VALUE} {
		prefix = binary.NativeEndian.AppendUint16(binary.NativeEndian.AppendUint16(prefix, uint16((3-i)*header+addrLength)), kind)
	}
	for len(set) > 0 {
		link, n := set[0].link, 0
		list := make([]byte, 0, min(len(set), nftconn.ElementsPerMessage)*(len(prefix)+addrLength))
		for ; n < min(len(set), nftconn.ElementsPerMessage) && set[n].link == link; n++ {
			addr := set[n].addr.As16()
			list = append(append(list, prefix...), addr[:]...)
		}
		b.Add(kind, flags, func(a attrs) {
			a.String(unix.NFTA_SET_ELEM_LIST_SET, setOf(link))
			a.Bytes(netlink.Nested|unix.NFTA_SET_ELEM_LIST_ELEMENTS, list)
		})
		set = set[n:]
	}
}

func (b *batch) addLease(timeout time.Duration) {
	b.lease(unix.NFT_MSG_NEWSETELEM, netlink.Create, func(a attrs) { a.Uint64(unix.NFTA_SET_ELEM_TIMEOUT, uint64(timeout.Milliseconds())) })
}

func (b *batch) deleteLease() { b.lease(unix.NFT_MSG_DELSETELEM, 0, func(attrs) {}) }

// lease queues a message about the lease's element. Its key is the protocol of every solicitation.
func (b *batch) lease(kind int, flags netlink.HeaderFlags, more func(attrs)) {
	b.Add(kind, flags, func(a attrs) {
		a.String(unix.NFTA_SET_ELEM_LIST_SET, leaseSet)
		nftconn.Nest(a, unix.NFTA_SET_ELEM_LIST_ELEMENTS, func(a attrs) {
			nftconn.Nest(a, unix.NFTA_LIST_ELEM, func(a attrs) {
				nftconn.Nest(a, unix.NFTA_SET_ELEM_KEY, func(a attrs) { a.Bytes(unix.NFTA_DATA_VALUE, []byte{unix.IPPROTO_ICMPV6}) })
				more(a)
			})
		})
	})
}
