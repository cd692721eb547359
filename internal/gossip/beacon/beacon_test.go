package beacon

import (
	"crypto/aes"
	"crypto/cipher"
	"net/netip"
	"slices"
	"testing"
)

func key(n byte) cipher.AEAD {
	block, _ := aes.NewCipher(append(make([]byte, 31), n))
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

func TestOnlyItsClusterReadsABeacon(t *testing.T) {
	from, sent := netip.MustParseAddrPort("192.0.2.11:7947"), body{Sender: 7, Serial: 1, Alone: true}
	packet, keys := seal(key(1), "web", from, sent), []cipher.AEAD{key(2), key(1)}
	if got, ok := open(keys, "web", from, packet); !ok || got != sent || len(packet) != 46 {
		t.Fatalf("got %v, %v from %d bytes", got, ok, len(packet))
	}
	refuse := func(what string, keys []cipher.AEAD, cluster string, from netip.AddrPort, packet []byte) {
		if _, ok := open(keys, cluster, from, packet); ok {
			t.Errorf("it was read with %s", what)
		}
	}
	refuse("another key", keys[:1], "web", from, packet)
	refuse("another name", keys, "db", from, packet)
	refuse("another source", keys, "web", netip.AddrPortFrom(from.Addr().Next(), from.Port()), packet)
	for i := range packet {
		changed := slices.Clone(packet)
		changed[i]++
		refuse("a changed byte", keys, "web", from, changed)
		refuse("its end cut off", keys, "web", from, packet[:i])
	}
}

func TestABeaconCountsOnce(t *testing.T) {
	heard := serials{}
	for i, c := range []struct {
		body
		want bool
	}{{body{Sender: 1, Serial: 2}, true}, {body{Sender: 1, Serial: 2}, false}, {body{Sender: 1, Serial: 1}, false}, {body{Sender: 2, Serial: 1}, true}, {body{Sender: 1, Serial: 3}, true}} {
		if got := heard.advance(c.body); got != c.want {
			t.Errorf("beacon %d: got %v", i, got)
		}
	}
	for sender := range uint64(2 * maxSenders) {
		heard.advance(body{Sender: sender, Serial: 1})
	}
	if len(heard) > maxSenders {
		t.Errorf("it remembers %d senders", len(heard))
	}
}
