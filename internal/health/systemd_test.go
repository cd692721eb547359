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

// noise comes before each reply, as signals do on systemd's private socket.
var noise = dbus.Message{Type: dbus.TypeSignal, Body: []any{"other.service"}, Headers: map[dbus.HeaderField]dbus.Variant{
	dbus.FieldPath:      dbus.MakeVariant(dbus.ObjectPath("/org/freedesktop/systemd1")),
	dbus.FieldInterface: dbus.MakeVariant("org.freedesktop.systemd1.Manager"),
	dbus.FieldMember:    dbus.MakeVariant("UnitNew"),
	dbus.FieldSignature: dbus.MakeVariant(dbus.SignatureOf("")),
}}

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
		if state == "denied" && call.Body != nil {
			reply.Type, reply.Body = dbus.TypeError, []any{"access is denied"}
			reply.Headers[dbus.FieldErrorName] = dbus.MakeVariant("org.freedesktop.DBus.Error.AccessDenied")
			reply.Headers[dbus.FieldSignature] = dbus.MakeVariant(dbus.SignatureOf(""))
		}
		order := []binary.ByteOrder{binary.LittleEndian, binary.BigEndian}[call.Serial()%2]
		if noise.EncodeTo(conn, order) != nil || reply.EncodeTo(conn, order) != nil {
			return
		}
	}
}

func TestSystemd(t *testing.T) {
	bus := startBus(t)
	// Not dialSystemd: its fallback would reach the machine's own systemd.
	web := newUnitProbe(t.Context(), "web", dialSystemBus)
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
	if n := bus.restart(); n != 1 {
		t.Errorf("%d connections, want one", n)
	}
	ask(web, "active", patient, pass)
	ask(web, "hang", 50*time.Millisecond, "ask systemd: ") // in a call
	ask(web, "hang", 50*time.Millisecond, "ask systemd: ") // in the greeting
	ask(web, "denied", patient, "ask systemd: access is denied")
	ask(web, "active", patient, pass)
	ask(newUnitProbe(t.Context(), "typo.service", dialSystemBus), "active", patient, "no such unit")
}

func TestUnitsAreNamedAsSystemdNamesThem(t *testing.T) {
	for _, unit := range []string{"web.service", "389-ds@a_b.service", `mnt-my\x20disk.mount`, "Zé9.service"} {
		if got, want := unitObject(unit), "/org/freedesktop/systemd1/unit/"+systemd.PathBusEscape(unit); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestBusAddresses(t *testing.T) {
	for address, want := range map[string]string{
		"unix:guid=01,path=/run/a%20b": "/run/a b", "tcp:host=a,path=b;unix:abstract=bus": "@bus", "tcp:host=a": "", "unix:path=%": "",
	} {
		if got, err := busSocket(address); got != want || (err != nil) != (want == "") {
			t.Errorf("%s: got %q, %v", address, got, err)
		}
	}
}

func TestABadBusReplyIsAnError(t *testing.T) {
	for name, rest := range map[string]string{
		"cut short":    "\x08\x00\x00\x00" + "\x01\x00\x00\x00\x00\x00\x00\x00" + "\x03\x00",
		"too long":     "\xff\xff\xff\xff" + "\x01\x00\x00\x00\x00\x00\x00\x00",
		"empty":        "\x00\x00\x00\x00" + "\x01\x00\x00\x00\x00\x00\x00\x00",
		"wrong length": "\x06\x00\x00\x00" + "\x01\x00\x00\x00\x00\x00\x00\x00" + "\x09\x00\x00\x00a\x00",
	} {
		if text, err := readBusReply(strings.NewReader("l\x02\x00\x01" + rest)); err == nil {
			t.Errorf("%s: got %q", name, text)
		}
	}
}
