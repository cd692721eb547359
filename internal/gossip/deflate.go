package gossip

import (
	"bytes"
	"compress/flate"
	"errors"
	"fmt"
	"io"

	"github.com/fxamacker/cbor/v2"
)

// A large record is compressed before it is split. That of a thousand groups would otherwise
// need a dozen round trips, and on a busy host the next record would replace it before its end.

// deflatedMark starts a compressed record. No CBOR item starts so.
const deflatedMark = 0xff

// recordEncoder sorts maps, so that groups look alike, and a record always has the same parts.
var recordEncoder = func() cbor.EncMode {
	mode, err := cbor.EncOptions{Sort: cbor.SortBytewiseLexical}.EncMode()
	if err != nil {
		panic(err) // the options are constant
	}
	return mode
}()

func isDeflated(record []byte) bool { return len(record) > 0 && record[0] == deflatedMark }

// deflate leaves alone a record that fits one burst.
func deflate(record []byte) []byte {
	if len(record) <= quickRecord {
		return record
	}
	out := bytes.NewBuffer([]byte{deflatedMark})
	w, _ := flate.NewWriter(out, flate.BestSpeed) // the level is valid, and a buffer takes every write
	_, _ = w.Write(record)
	if _ = w.Close(); out.Len() >= len(record) {
		return record
	}
	return out.Bytes()
}

func inflate(record []byte) ([]byte, error) {
	if !isDeflated(record) {
		return record, nil
	}
	plain, err := io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(record[1:])), maxMessage+1))
	if err != nil {
		return nil, fmt.Errorf("inflate a record: %w", err)
	}
	if len(plain) > maxMessage {
		return nil, errors.New("a record is too large")
	}
	return plain, nil
}
