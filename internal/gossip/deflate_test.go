package gossip

import (
	"fmt"
	"testing"

	"vipd/election"
)

func TestTheRecordOfAThousandGroupsNeedsOneBurst(t *testing.T) {
	msg := sample()
	group := msg.Record.Groups[0]
	msg.Record.Groups = nil
	for i := range 1024 {
		group.Name = fmt.Sprintf("service-%04d", i)
		msg.Record.Groups = append(msg.Record.Groups, group)
	}
	sender, receiver := acquainted(t, hostID(0), msg)
	sender.Encode(election.Envelope{To: hostID(0), Message: msg})
	_, burst := sender.NextBurst()
	for _, b := range burst {
		if in, _ := receiver.Decode(0, b); in.Joined != nil {
			if got, err := in.Joined.Decode(); err != nil || len(got.Record.Groups) != 1024 {
				t.Errorf("the record is damaged: %v", err)
			}
			return
		}
	}
	t.Errorf("a record of %d bytes has not come after one burst", len(sender.encoded))
}

func TestABadCompressedRecordIsRefused(t *testing.T) {
	good := deflate(make([]byte, maxMessage))
	for name, record := range map[string][]byte{
		"too large": deflate(make([]byte, maxMessage+1)), "cut short": good[:len(good)/2], "empty": good[:1],
	} {
		if _, err := inflate(record); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}
