package local

import (
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"

	"vipd/internal/nldump"
)

// dump visits each message of a listing. From Linux 4.20 the kernel leaves out what does not
// match the filter. A table or link that does not exist counts as empty, and a change
// elsewhere on the host is no failure.
func dump(kind uint16, filter []byte, visit func([]byte)) error {
	err := nldump.Each(nldump.Request{Family: unix.NETLINK_ROUTE, Type: kind, Body: filter, Strict: true}, func(m nldump.Message) bool {
		visit(m.Body)
		return true
	})
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV) || errors.Is(err, nldump.ErrInterrupted) {
		return nil
	}
	return err
}

// numberAt returns the number at an offset of an attribute's value, or 0 if there is none.
func numberAt(value []byte, offset int) uint32 {
	if len(value) < offset+4 {
		return 0
	}
	return binary.NativeEndian.Uint32(value[offset:])
}

// appendAttribute needs a value whose length is a multiple of 4.
func appendAttribute(b []byte, kind uint16, value []byte) []byte {
	b = binary.NativeEndian.AppendUint16(b, uint16(unix.SizeofRtAttr+len(value)))
	return append(binary.NativeEndian.AppendUint16(b, kind), value...)
}

func appendNumber(b []byte, kind uint16, value uint32) []byte {
	return appendAttribute(b, kind, binary.NativeEndian.AppendUint32(make([]byte, 0, 4), value))
}
