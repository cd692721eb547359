package main

import (
	"fmt"
	"io"
	"strconv"
	"time"

	"vipd/internal/bgp"
	"vipd/internal/control"
	"vipd/internal/speaker"
)

// showSessions prints the answering host's sessions. If vipd-bgp is missing, a warning says so.
func showSessions(w io.Writer, st *control.Speaker) {
	if st == nil || len(st.Sessions) == 0 {
		return
	}
	sessions := newTable("BGP PEER", "AS", "STATE", "SINCE", "ADVERTISED")
	for _, s := range st.Sessions {
		cells := []string{s.Peer, strconv.FormatUint(uint64(s.ASN), 10), sessionState(s), s.Since.Local().Format(time.DateTime)}
		switch addrs := speaker.Advertised(s); {
		case !s.Up:
			sessions.add(append(cells, "nothing: "+speaker.WhyDown(s))...)
		case len(addrs) == 0:
			sessions.add(append(cells, "nothing")...)
		default:
			sessions.addAddresses(addrs, cells...)
		}
	}
	fmt.Fprintln(w)
	sessions.print(w)
}

func sessionState(s bgp.Session) string {
	switch {
	case !s.Up:
		return "down"
	case s.BFD != "":
		return "up,bfd-" + string(s.BFD)
	}
	return "up"
}
