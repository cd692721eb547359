package health

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"
)

// A check reads one text from systemd. A whole D-Bus library would add 240 kB to the binary for that.

const (
	systemBus     = "unix:path=/var/run/dbus/system_bus_socket"
	privateSocket = "/run/systemd/private"
)

// bus is a D-Bus connection for one call at a time. After an error it is good only for closing.
type bus struct {
	conn   net.Conn
	in     *bufio.Reader
	serial uint32
}

// dialSystemd uses the system bus, or for root on a host without one, systemd's private socket.
func dialSystemd(ctx context.Context) (*bus, error) {
	b, err := dialSystemBus(ctx)
	if err != nil && os.Geteuid() == 0 && ctx.Err() == nil {
		return dialBus(ctx, privateSocket)
	}
	return b, err
}

func dialSystemBus(ctx context.Context) (*bus, error) {
	socket, err := busSocket(cmp.Or(os.Getenv("DBUS_SYSTEM_BUS_ADDRESS"), systemBus))
	if err != nil {
		return nil, err
	}
	b, err := dialBus(ctx, socket)
	if err != nil {
		return nil, err
	}
	const name = "org.freedesktop.DBus"
	if _, err := b.call(ctx, busCall{to: name, object: "/org/freedesktop/DBus", face: name, method: "Hello"}); err != nil {
		b.close()
		return nil, err
	}
	return b, nil
}

// busSocket finds the first Unix socket in a list of D-Bus addresses.
func busSocket(addresses string) (string, error) {
	for address := range strings.SplitSeq(addresses, ";") {
		options, isUnix := strings.CutPrefix(address, "unix:")
		for option := range strings.SplitSeq(options, ",") {
			switch key, value, _ := strings.Cut(option, "="); {
			case isUnix && key == "path":
				return url.PathUnescape(value)
			case isUnix && key == "abstract":
				return url.PathUnescape("@" + value)
			}
		}
	}
	return "", fmt.Errorf("the D-Bus address %q has no Unix socket", addresses)
}

// dialBus connects, and logs in as the process's user.
func dialBus(ctx context.Context, socket string) (*bus, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, err
	}
	b := &bus{conn: conn, in: bufio.NewReader(conn)}
	if err := b.within(ctx, b.logIn); err != nil {
		b.close()
		return nil, err
	}
	return b, nil
}

// logIn sends BEGIN without waiting, as systemd's own clients do. So the first call arrives apart from it.
func (b *bus) logIn() error {
	if _, err := fmt.Fprintf(b.conn, "\x00AUTH EXTERNAL %x\r\nBEGIN\r\n", strconv.Itoa(os.Getuid())); err != nil {
		return err
	}
	line, err := b.in.ReadSlice('\n')
	if err != nil {
		return err
	}
	if !strings.HasPrefix(string(line), "OK ") {
		return errors.New("D-Bus refuses this user")
	}
	return nil
}

// call returns the text that a method answers with.
func (b *bus) call(ctx context.Context, c busCall) (text string, err error) {
	b.serial++
	err = b.within(ctx, func() (err error) {
		if _, err = b.conn.Write(c.marshal(b.serial)); err == nil {
			text, err = readBusReply(b.in)
		}
		return err
	})
	return text, err
}

// within runs an exchange, and breaks it off when ctx ends.
func (b *bus) within(ctx context.Context, exchange func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = b.conn.SetDeadline(time.Now()) })
	if err := exchange(); stop() {
		return err
	}
	return ctx.Err()
}

func (b *bus) close() { _ = b.conn.Close() }
