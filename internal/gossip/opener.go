package gossip

import (
	"crypto/cipher"
	"sync/atomic"

	"vipd/internal/config"
)

// opener decrypts and encrypts datagrams, so that the election's need not pass through memberlist.
// That reads its queue newest first, and the election drops a message that a later
// one has overtaken.
type opener struct {
	label []byte
	keys  atomic.Pointer[[]cipher.AEAD]
}

func (o *opener) setKeys(keys []config.Key) {
	var all []cipher.AEAD
	for _, key := range keys {
		all = append(all, gcm(key))
	}
	o.keys.Store(&all)
}

// open takes what follows a datagram's label and version.
func (o *opener) open(sealed []byte) (plain []byte, ok bool) {
	for _, key := range *o.keys.Load() {
		if plain, err := key.Open(nil, nil, sealed, o.label); err == nil {
			return plain, true
		}
	}
	return nil, false
}

// seal appends what follows a datagram's label and version, as memberlist would. That
// sets up its cipher anew for each packet.
func (o *opener) seal(datagram, plain []byte) []byte {
	return (*o.keys.Load())[0].Seal(datagram, nil, plain, o.label)
}
