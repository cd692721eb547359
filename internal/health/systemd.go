package health

import (
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/coreos/go-systemd/v22/dbus"
)

// dialSystemd uses the system bus, or for root on a host without one, systemd's
// private socket.
func dialSystemd(ctx context.Context) (*dbus.Conn, error) { return dbus.NewWithContext(ctx) }

// unitProbe asks systemd whether a unit is active. It keeps its connection,
// since making one costs far more than the question.
type unitProbe struct {
	life context.Context
	unit string
	dial func(context.Context) (*dbus.Conn, error)

	conn   *dbus.Conn
	hangUp context.CancelFunc
}

func newUnitProbe(life context.Context, unit string, dial func(context.Context) (*dbus.Conn, error)) probe {
	switch path.Ext(unit) {
	case ".service", ".socket", ".target", ".mount", ".automount", ".device", ".swap", ".path", ".timer", ".slice", ".scope":
	default:
		unit += ".service" // as systemctl does
	}
	return (&unitProbe{life: life, unit: unit, dial: dial}).run
}

func (p *unitProbe) run(ctx context.Context) error {
	reused := p.conn != nil
	state, err := p.property(ctx, "ActiveState")
	if err != nil && reused && ctx.Err() == nil {
		// A restart of the bus or of systemd says nothing about the unit.
		state, err = p.property(ctx, "ActiveState")
	}
	switch {
	case err != nil:
		return fmt.Errorf("ask systemd: %w", err)
	case state == "active" || state == "reloading" || state == "refreshing":
		return nil
	}
	if load, _ := p.property(ctx, "LoadState"); load == "not-found" {
		return errors.New("no such unit")
	}
	return fmt.Errorf("the unit is %s", state)
}

// property reads one of the unit's properties, and hangs up on any error.
func (p *unitProbe) property(ctx context.Context, name string) (string, error) {
	// The library closes a connection when the context that made it ends. That
	// is also the only way to interrupt a handshake.
	var connCtx context.Context
	if p.conn == nil {
		connCtx, p.hangUp = context.WithCancel(p.life)
	}
	defer context.AfterFunc(ctx, p.hangUp)()
	if p.conn == nil {
		conn, err := p.dial(connCtx)
		if err != nil {
			p.hangUp()
			return "", err
		}
		p.conn = conn
	}
	prop, err := p.conn.GetUnitPropertyContext(ctx, p.unit, name)
	if err != nil {
		p.hangUp()
		p.conn = nil
		return "", err
	}
	value, _ := prop.Value.Value().(string)
	return value, nil
}
