package health

import (
	"context"
	"errors"
	"fmt"
	"path"
)

// unitProbe asks systemd whether a unit is active. It keeps its connection,
// since making one costs far more than the question.
type unitProbe struct {
	life context.Context
	unit string
	dial func(context.Context) (*bus, error)

	bus *bus
	// forget undoes the closing of bus at the end of life.
	forget func() bool
}

func newUnitProbe(life context.Context, unit string, dial func(context.Context) (*bus, error)) probe {
	switch path.Ext(unit) {
	case ".service", ".socket", ".target", ".mount", ".automount", ".device", ".swap", ".path", ".timer", ".slice", ".scope":
	default:
		unit += ".service" // as systemctl does
	}
	return (&unitProbe{life: life, unit: unit, dial: dial}).run
}

func (p *unitProbe) run(ctx context.Context) error {
	reused := p.bus != nil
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
	if p.bus == nil {
		b, err := p.dial(ctx)
		if err != nil {
			return "", err
		}
		p.bus, p.forget = b, context.AfterFunc(p.life, b.close)
	}
	value, err := p.bus.call(ctx, busCall{
		to: "org.freedesktop.systemd1", object: unitObject(p.unit),
		face: "org.freedesktop.DBus.Properties", method: "Get", args: []string{"org.freedesktop.systemd1.Unit", name},
	})
	if err != nil {
		p.forget()
		p.bus.close()
		p.bus = nil
	}
	return value, err
}

// unitObject escapes a unit's name as sd_bus_path_encode(3) does.
func unitObject(unit string) string {
	object := []byte("/org/freedesktop/systemd1/unit/")
	for i, c := range []byte(unit) {
		letter, digit := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z', '0' <= c && c <= '9'
		if letter || digit && i > 0 {
			object = append(object, c)
		} else {
			object = fmt.Appendf(object, "_%02x", c)
		}
	}
	return string(object)
}
