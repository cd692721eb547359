package echo

import (
	"bytes"
	"testing"

	"golang.org/x/net/bpf"
)

// answerTo is what a raw socket reads when a kernel has answered an echo.
func answerTo(t testing.TB, f family, m mark, serial uint32) []byte {
	t.Helper()
	packet, err := f.encode(m, serial)
	if err != nil {
		t.Fatal(err)
	}
	packet[0] = byte(f.replyType)
	if f.withIPHeader {
		const withOptions = 0x46
		packet = append(append([]byte{withOptions}, make([]byte, 23)...), packet...)
	}
	return packet
}

func TestOnlyAnswersToOurEchoesAreHeard(t *testing.T) {
	const ours, theirs = mark(0x0102030405060708), mark(0x1102030405060708)
	for _, f := range []family{icmp4, icmp6} {
		filter, err := bpf.NewVM(f.filter(ours))
		if err != nil {
			t.Fatal(err)
		}
		request := answerTo(t, f, ours, 7)
		request[len(request)-headerLen-markLen-serialLen] = 8
		for name, c := range map[string]struct {
			packet []byte
			heard  bool
		}{
			"our answer":       {answerTo(t, f, ours, 7), true},
			"another's answer": {answerTo(t, f, theirs, 7), false},
			"a request":        {request, false},
			"a short packet":   {request[:4], false},
		} {
			passed, _ := filter.Run(c.packet)
			serial, decoded := f.decode(ours, c.packet)
			if passed > 0 != c.heard || decoded != c.heard || decoded && serial != 7 {
				t.Errorf("%s, %s: the filter passes %d bytes, and it decodes as %d, %t", f.network, name, passed, serial, decoded)
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	const m = mark(0x0102030405060708)
	f.Add(answerTo(f, icmp4, m, 1))
	f.Add(answerTo(f, icmp6, m, 1))
	f.Add([]byte{0x4f})
	f.Fuzz(func(t *testing.T, packet []byte) {
		for _, family := range []family{icmp4, icmp6} {
			if _, ok := family.decode(m, packet); ok && !bytes.Contains(packet, []byte{1, 2, 3, 4, 5, 6, 7, 8}) {
				t.Errorf("%x has no mark, and was taken for an answer", packet)
			}
		}
	})
}
