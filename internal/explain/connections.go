package explain

import (
	"vipd/internal/config"
	"vipd/internal/connections"
	"vipd/internal/control"
	"vipd/internal/metrics"
)

func connectionStatus(g config.Group, now connections.Status) *control.Connections {
	copies := now.Copies[g.Name]
	if g.Mode == config.Anycast || g.Connections == config.Reset && len(copies) == 0 {
		return nil
	}
	out := &control.Connections{Mode: g.Connections, Copies: []control.Copy{}}
	for _, c := range copies {
		out.Copies = append(out.Copies, control.Copy{Node: c.Node, Known: c.Known, BehindSeconds: float64(c.Behind.Milliseconds()) / 1000})
	}
	return out
}

func ownCopy(copies []connections.Copy) *metrics.Copy {
	for _, c := range copies {
		if c.Self {
			return &metrics.Copy{Known: c.Known, BehindSeconds: c.Behind.Seconds()}
		}
	}
	return nil
}
