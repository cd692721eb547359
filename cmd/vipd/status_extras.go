package main

import (
	"fmt"
	"io"

	"vipd/election"
	"vipd/internal/control"
	"vipd/internal/prose"
)

// extraLines bounds each kind of a group's extras. The JSON has them all.
const extraLines = 8

// showExtras prints what moves with the groups' addresses, if anything does.
func showExtras(w io.Writer, groups ...control.Group) {
	extras, found := newTable("GROUP", "KIND", "MOVES WITH IT"), false
	for _, g := range groups {
		add := func(kind string, lines []string) {
			if len(lines) > extraLines {
				lines = append(lines[:extraLines:extraLines], fmt.Sprintf("and %d more", len(lines)-extraLines))
			}
			for _, line := range lines {
				extras.add(g.Name, kind, line)
				found = true
			}
		}
		var macs []string
		for _, v := range g.VirtualMACs {
			line := v.MAC + " for " + prose.Addresses(election.NewSet(v.Addresses...))
			if v.Link != "" {
				line += ", on " + v.Link
			}
			macs = append(macs, line)
		}
		add("mac", macs)
		add("route", g.Routes)
		add("rule", g.Rules)
	}
	if found {
		fmt.Fprintln(w)
		extras.print(w)
	}
}
