package health

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

// fakeBus speaks enough D-Bus to stand for systemd with one unit, web.service.
type fakeBus struct {
	mu    sync.Mutex
	state string // "hang" never answers
	conns []net.Conn
}

func startBus(t *testing.T) *fakeBus {
	path := filepath.Join(t.TempDir(), "bus")
	l, err := net.Listen("unix", path)
	must(t, err)
	t.Cleanup(func() { l.Close() })
	t.Setenv("DBUS_SYSTEM_BUS_ADDRESS", "unix:path="+path)
	b := &fakeBus{}
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			b.mu.Lock()
			b.conns = append(b.conns, conn)
			b.mu.Unlock()
			go b.serve(conn)
		}
	}()
	return b
}

func (b *fakeBus) set(state string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.state = state
}

// restart drops every connection, and returns how many there were.
func (b *fakeBus) restart() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, conn := range b.conns {
		conn.Close()
	}
	return len(b.conns)
}

func (b *fakeBus) serve(conn net.Conn) {
	defer conn.Close()
	in := bufio.NewReader(conn)
	for line := ""; line != "BEGIN\r\n"; {
		var err error
		switch line, err = in.ReadString('\n'); {
		case err != nil:
			return
		case strings.Contains(line, "AUTH EXTERNAL"):
			fmt.Fprint(conn, "OK 0123456789abcdef0123456789abcdef\r\n")
		case strings.Contains(line, "AUTH"):
			fmt.Fprint(conn, "REJECTED EXTERNAL\r\n")
		case strings.HasPrefix(line, "NEGOTIATE"):
			fmt.Fprint(conn, "ERROR\r\n")
		}
	}
	for {
		call, err := dbus.DecodeMessage(in)
		if err != nil {
			return
		}
		b.mu.Lock()
		state, load := b.state, "loaded"
		b.mu.Unlock()
		if state == "hang" {
			continue
		}
		var answer any = ":1.1"
		if call.Headers[dbus.FieldMember].Value() == "Get" {
			if call.Headers[dbus.FieldPath].Value() != dbus.ObjectPath("/org/freedesktop/systemd1/unit/web_2eservice") {
				state, load = "inactive", "not-found"
			}
			answer = dbus.MakeVariant(map[any]string{"ActiveState": state, "LoadState": load}[call.Body[1]])
		}
		reply := dbus.Message{Type: dbus.TypeMethodReply, Body: []any{answer}, Headers: map[dbus.HeaderField]dbus.Variant{
			dbus.FieldReplySerial: dbus.MakeVariant(call.Serial()),
			dbus.FieldSignature:   dbus.MakeVariant(dbus.SignatureOf(answer)),
		}}
		if reply.EncodeTo(conn, binary.LittleEndian) != nil {
			return
		}
	}
}

func TestSystemd(t *testing.T) {
	bus := startBus(t)
	// Not dialSystemd: its fallback would reach the machine's own systemd.
	web := newUnitProbe(t.Context(), "web", systemd.NewSystemConnectionContext)
	ask := func(p probe, state string, timeout time.Duration, want string) {
		t.Helper()
		bus.set(state)
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		defer cancel()
		if got := fmt.Sprint(p(ctx)); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %s, want %s", state, got, want)
		}
	}
	const pass = "<nil>"
	ask(web, "active", patient, pass)
	ask(web, "reloading", patient, pass)
	ask(web, "activating", patient, "the unit is activating")
	ask(web, "failed", patient, "the unit is failed")
	if n := bus.restart(); n != 2 {
		t.Errorf("%d connections, want the library's one pair", n)
	}
	ask(web, "active", patient, pass)
	ask(web, "hang", 50*time.Millisecond, "ask systemd: ") // in a call
	ask(web, "hang", 50*time.Millisecond, "ask systemd: ") // in the greeting
	ask(web, "active", patient, pass)
	ask(newUnitProbe(t.Context(), "typo.service", systemd.NewSystemConnectionContext), "active", patient, "no such unit")
}
