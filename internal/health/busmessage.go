package health

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"strings"
)

// From "Message Protocol" in the D-Bus Specification.
const (
	busVersion                           = 1
	busMethodCall, busReturn, busFailure = 1, 2, 3

	fieldPath, fieldInterface, fieldMember = 1, 2, 3
	fieldDestination, fieldSignature       = 6, 8

	// busHeaderSize runs up to the fields. The lengths of the body and of the fields are in it.
	busHeaderSize, bodyLengthAt, fieldsLengthAt = 16, 4, 12
)

// maxBusReply is far more than a unit's state, or an error, needs.
const maxBusReply = 64 << 10

var errBusReply = errors.New("the D-Bus reply is not a short text")

// busCall is a call whose arguments are all texts.
type busCall struct {
	to, object, face, method string
	args                     []string
}

func (c busCall) marshal(serial uint32) []byte {
	var fields, body []byte
	field := func(code, kind byte, value string) {
		fields = appendText(append(padded(fields, 8), code, 1, kind, 0), value)
	}
	field(fieldPath, 'o', c.object)
	field(fieldInterface, 's', c.face)
	field(fieldMember, 's', c.method)
	field(fieldDestination, 's', c.to)
	if len(c.args) > 0 {
		fields = append(padded(fields, 8), fieldSignature, 1, 'g', 0, byte(len(c.args)))
		fields = append(fields, strings.Repeat("s", len(c.args))+"\x00"...)
	}
	for _, arg := range c.args {
		body = appendText(body, arg)
	}
	header := []byte{'l', busMethodCall, 0, busVersion}
	for _, n := range []uint32{uint32(len(body)), serial, uint32(len(fields))} {
		header = binary.LittleEndian.AppendUint32(header, n)
	}
	return append(padded(append(header, fields...), 8), body...)
}

func appendText(b []byte, text string) []byte {
	b = binary.LittleEndian.AppendUint32(padded(b, 4), uint32(len(text)))
	return append(append(b, text...), 0)
}

func padded(b []byte, to int) []byte { return append(b, make([]byte, (to-len(b)%to)%to)...) }

// readBusReply skips signals, and returns the text of the next reply. With only one call under
// way, it need not look at the header's fields.
func readBusReply(in io.Reader) (string, error) {
	for {
		var header [busHeaderSize]byte
		if _, err := io.ReadFull(in, header[:]); err != nil {
			return "", err
		}
		var order binary.ByteOrder = binary.LittleEndian
		if header[0] == 'B' {
			order = binary.BigEndian
		}
		kind, size := header[1], int64(order.Uint32(header[bodyLengthAt:]))
		unread := (int64(order.Uint32(header[fieldsLengthAt:])) + 7) &^ 7
		isReply := kind == busReturn || kind == busFailure
		if !isReply {
			unread += size
		}
		if _, err := io.CopyN(io.Discard, in, unread); err != nil {
			return "", err
		}
		if !isReply {
			continue
		}
		text, err := readBusText(in, size, order)
		if err == nil && kind == busFailure {
			return "", errors.New(text)
		}
		return text, err
	}
}

// readBusText reads a body that is a text, or a variant with one.
func readBusText(in io.Reader, size int64, order binary.ByteOrder) (string, error) {
	const variantOfText, lengthSize = "\x01s\x00\x00", 4
	if size > maxBusReply {
		return "", errBusReply
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(in, body); err != nil {
		return "", err
	}
	body = bytes.TrimSuffix(bytes.TrimPrefix(body, []byte(variantOfText)), []byte{0})
	if len(body) < lengthSize || order.Uint32(body) != uint32(len(body)-lengthSize) {
		return "", errBusReply
	}
	return string(body[lengthSize:]), nil
}
