package doctor

import (
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"golang.org/x/sys/unix"

	"vipd/election"
)

func TestTheManualHasEveryKind(t *testing.T) {
	source, err := os.ReadFile("finding.go")
	if err != nil {
		t.Fatal(err)
	}
	manual, err := os.ReadFile("../../docs/troubleshooting.md")
	if err != nil {
		t.Fatal(err)
	}
	kinds := regexp.MustCompile(`Kind = "(.*)"`).FindAllStringSubmatch(string(source), -1)
	if len(kinds) == 0 {
		t.Fatal("found no kinds")
	}
	for _, kind := range kinds {
		if !strings.Contains(string(manual), "`"+kind[1]+"`") {
			t.Errorf("the manual lacks %s", kind[1])
		}
	}
}

func TestRulesOfIptables(t *testing.T) {
	accept := &expr.Verdict{Kind: expr.VerdictAccept}
	established := &xt.ConntrackMtinfo3{}
	established.MatchFlags, established.StateMask = uint16(xt.ConntrackState), uint16(expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED)
	replies := []expr.Any{&expr.Match{Name: "conntrack", Info: established}, &expr.Counter{}, accept}
	port := func(n uint16, end expr.Any) []expr.Any {
		return []expr.Any{&expr.Match{Name: "tcp", Info: &xt.Tcp{SrcPorts: [2]uint16{0, 65535}, DstPorts: [2]uint16{n, n}}}, end}
	}
	first := packet{protocol: unix.IPPROTO_TCP, to: netip.MustParseAddr("192.0.2.13"), toPort: 80, in: election.Link{Index: 2, Name: "eth0"}}
	for name, c := range map[string]struct {
		user        [][]expr.Any
		established bool
		want        fates
	}{
		"no rule":          {want: dropped},
		"only replies":     {user: [][]expr.Any{replies}, want: dropped},
		"a reply":          {user: [][]expr.Any{replies}, established: true, want: accepted},
		"another port":     {user: [][]expr.Any{port(22, accept)}, want: dropped},
		"the port":         {user: [][]expr.Any{port(80, accept)}, want: accepted},
		"rejected first":   {user: [][]expr.Any{port(80, &expr.Target{Name: "REJECT"}), {accept}}, want: dropped},
		"returned first":   {user: [][]expr.Any{{&expr.Verdict{Kind: expr.VerdictReturn}}, {accept}}, want: dropped},
		"an unknown match": {user: [][]expr.Any{{&expr.Match{Name: "set"}, accept}}, want: accepted | dropped},
	} {
		table, policy := &nftables.Table{Name: "filter"}, nftables.ChainPolicyDrop
		user := named{table: "filter", name: "USER"}
		set := &ruleset{rules: map[named][]*nftables.Rule{
			{table: "filter", name: "FORWARD"}: {{Exprs: []expr.Any{&expr.Verdict{Kind: expr.VerdictJump, Chain: "USER"}}}}, user: nil,
		}}
		for _, exprs := range c.user {
			set.rules[user] = append(set.rules[user], &nftables.Rule{Exprs: exprs})
		}
		first.established = c.established
		if got := set.fate(&nftables.Chain{Name: "FORWARD", Table: table, Policy: &policy}, first); got != c.want {
			t.Errorf("%s: got fates %b, want %b", name, got, c.want)
		}
	}
}
