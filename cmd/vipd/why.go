package main

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"vipd/internal/control"
	"vipd/internal/kube"
	"vipd/internal/prose"
)

func init() { register(newWhyCommand) }

func newWhyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "why ADDRESS|GROUP|SERVICE",
		Short:   "Explain who holds an address, and why the others do not",
		Long:    "Say who holds an address, a group or a Kubernetes Service, since when and why;\nand for every other host, why not.",
		Example: "  vipd why 192.0.2.10\n  vipd why control-plane\n  vipd why default/web",
		Args:    arguments(1, 1, "one address, group or Service"),
	}
	c := clientFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return ask(cmd, c, control.Request{Command: control.Explain, Target: args[0]}, showWhy)
	}
	return cmd
}

func showWhy(w io.Writer, why control.Why) {
	if why.Group == "" {
		for _, s := range why.Services {
			paragraph(w, "", fmt.Sprintf("Service %s: %s", s.Name, addressesOf(s)))
			paragraph(w, "  why: ", cmp.Or(s.Trouble, "vipd-kube has not decided yet. If that lasts, see vipd status."))
		}
		return
	}
	fmt.Fprintf(w, "Group %s, mode %s", why.Group, why.Mode)
	if why.Routed {
		fmt.Fprint(w, ", routed")
	}
	fmt.Fprint(w, "\n\n")
	for _, h := range why.Holdings {
		where := "has no holder"
		if len(h.Addresses) > 1 {
			where = "have no holder"
		}
		if len(h.Holders) > 0 {
			where = "on " + prose.List(h.Holders)
		} else if h.Holder != nil {
			where = fmt.Sprintf("on %s since %s (%s)", *h.Holder, h.Since.Local().Format(time.DateTime), age(time.Since(h.Since)))
		}
		paragraph(w, "", addressPhrase(w, h.Addresses)+" "+where)
		paragraph(w, "  why: ", h.Text)
		if h.Metric > 0 {
			fmt.Fprintf(w, "  metric: %d\n", h.Metric)
		}
	}
	if len(why.Holdings) > 0 {
		fmt.Fprintln(w)
	}
	hosts := newTable("HOST", "HOLDS", "WHY")
	for _, h := range why.Hosts {
		hosts.add(h.Name, strconv.Itoa(h.Holds), h.Text)
	}
	hosts.print(w)
	showQuorum(w, why.Quorum)
	showExtras(w, control.Group{Name: why.Group, Extras: why.Extras})
	serviceTable(w, why.Services, newTable("SERVICE", "POLICY", "ADDRESSES"), func(t *table, s kube.Service) {
		t.add(s.Name, policyOf(s), strings.TrimSuffix(addressesOf(s)+". "+s.Trouble, ". "))
	})
	showFailover(w, why.Failover)
}

// age writes a duration in its two largest units.
func age(d time.Duration) string {
	const minute, hour, day = 60, 60 * 60, 24 * 60 * 60
	switch s := int(max(d, 0).Seconds()); {
	case s < minute:
		return fmt.Sprintf("%ds", s)
	case s < hour:
		return fmt.Sprintf("%dm%ds", s/minute, s%minute)
	case s < day:
		return fmt.Sprintf("%dh%dm", s/hour, s%hour/minute)
	default:
		return fmt.Sprintf("%dd%dh", s/day, s%day/hour)
	}
}
