package main

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"vipd/internal/config"
)

// printRouting says how this host's routed addresses reach the routers.
func printRouting(w io.Writer, cfg *config.Config) {
	if cfg.HasRouted() {
		table, exporter := strconv.FormatUint(uint64(cfg.Announce.Table), 10), "vipd-bgp"
		if cfg.Announce.Table == config.MainTable {
			table = "main"
		}
		if !cfg.BGP.InUse {
			exporter = "another routing daemon"
		}
		fmt.Fprintf(w, "Routes go to table %s, for %s to advertise.\n", table, exporter)
	}
	var peers []string
	for _, p := range cfg.BGP.Peers {
		peers = append(peers, fmt.Sprintf("%s (AS %d)", p.Name(), p.ASN))
	}
	if peers != nil {
		paragraph(w, "", fmt.Sprintf("This host is in AS %d, and peers with %s.", cfg.BGP.ASN, strings.Join(peers, ", ")))
	}
}

// modeName is one word, for a column. Anycast is always routed.
func modeName(g config.Group) string {
	if g.Quorum {
		return string(g.Mode) + ",quorum"
	}
	if g.Routed && g.Mode != config.Anycast {
		return string(g.Mode) + ",routed"
	}
	return string(g.Mode)
}
