package doctor

import (
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"net/netip"
	"os"
	"strings"
	"testing"

	"vipd/election"
	"vipd/internal/problem"
)

// problemKinds reads the constants from the source, so that none can be forgotten.
func problemKinds(t *testing.T) (kinds []problem.Kind) {
	file, err := parser.ParseFile(token.NewFileSet(), "../problem/kind.go", nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	for node := range ast.Preorder(file) {
		if text, ok := node.(*ast.BasicLit); ok && text.Kind == token.STRING {
			kinds = append(kinds, problem.Kind(strings.Trim(text.Value, `"`)))
		}
	}
	return kinds
}

func TestEveryKindOfProblemHasAdviceAndIsInTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(manual), "### Problems")
	section, _, _ = strings.Cut(section, "\n## ")
	kinds := problemKinds(t)
	if len(kinds) != len(adviceFor) {
		t.Errorf("there are %d kinds, and advice for %d", len(kinds), len(adviceFor))
	}
	for _, kind := range kinds {
		if a, ok := adviceFor[kind]; !ok || a == otherAdvice && kind != problem.Unknown {
			t.Errorf("%s has no advice of its own", kind)
		}
		if !strings.Contains(section, "`"+string(kind)+"`") {
			t.Errorf("the manual lacks %s", kind)
		}
	}
}

// examine gives the findings for a daemon's reply.
func examine(t *testing.T, e exam, reply map[string]any) []Finding {
	t.Helper()
	reply["node"] = "a"
	text, err := json.Marshal(reply)
	if err == nil {
		err = json.Unmarshal(text, &e.status)
	}
	if err != nil {
		t.Fatal(err)
	}
	e.checkCluster()
	return e.Findings
}

func relayed(t *testing.T, e exam, p problem.Problem) []Finding {
	t.Helper()
	return examine(t, e, map[string]any{"warnings": []string{p.Text}, "problems": []problem.Problem{p}})
}

func summary(findings []Finding) string {
	if len(findings) == 0 {
		return "nothing"
	}
	var parts []string
	for _, f := range findings {
		parts = append(parts, fmt.Sprint(f.Severity, " ", f.Kind))
	}
	return strings.Join(parts, ", ")
}

func TestAdviceFollowsTheKindAndNotTheWords(t *testing.T) {
	const misleading = "It matches no host, is not taken, and has the wrong key."
	for kind, want := range map[problem.Kind]struct{ finding, says, not string }{
		problem.ReservedAddress:  {"broken subnet", "Choose another address", "program"},
		problem.OwnAddress:       {"broken address-in-use", "own address", "program"},
		problem.OtherProgram:     {"broken address-in-use", "Stop the program", "lease"},
		problem.MemberAnswers:    {"broken address-in-use", "the lease will end", "Stop the program"},
		problem.ReloadFailed:     {"broken not-reloaded", "vipd check", "by itself"},
		problem.StateNotRead:     {"warning daemon", "restart", "by itself"},
		problem.StateWasCorrupt:  {"warning daemon", "vipd drain", "remove"},
		problem.StateTooNew:      {"warning daemon", "later release", "remove"},
		problem.Unhealthy:        {"warning unfit-host", "vipd why web on", "GROUP"},
		"from-a-later-release":   {"warning daemon", "journalctl", "GROUP"},
		problem.IPVSServiceTaken: {"warning daemon", "ipvsadm", "journalctl"},
	} {
		got := relayed(t, exam{}, problem.Problem{Kind: kind, Subject: "web/b", Text: misleading})
		if summary(got) != want.finding {
			t.Errorf("%s: got %v, want %s", kind, got, want.finding)
		} else if f := got[0]; f.Problem != misleading || !strings.Contains(f.Fix, want.says) || strings.Contains(f.Fix, want.not) {
			t.Errorf("%s: got %v", kind, f)
		}
	}
}

// The file has the released daemon's warnings, each after what the doctor of the
// same commit, 34e10d6, made of it.
func TestAReleasedDaemonsWarningsAreReportedAsBefore(t *testing.T) {
	released, err := os.ReadFile("testdata/released.tsv")
	if err != nil {
		t.Fatal(err)
	}
	// That doctor was misled by the words of these.
	corrected := map[string]string{
		"192.0.2.0 is not taken": "broken subnet",
		"The last reload failed": "broken not-reloaded", // it quotes "matches no host"
		"/etc/vipd.d/":           "warning file",
	}
	for line := range strings.Lines(string(released) + "warning daemon\tSomething that no release has said.") {
		want, warning, _ := strings.Cut(strings.TrimSpace(line), "\t")
		for start, right := range corrected {
			if strings.HasPrefix(warning, start) {
				want = right
			}
		}
		got := examine(t, exam{}, map[string]any{"warnings": []string{warning}})
		if summary(got) != want || len(got) > 0 && got[0].Problem != warning {
			t.Errorf("%s\ngot %v, want %s", warning, got, want)
		}
	}
}

func TestAProblemThatDoctorHasFoundIsNotRepeated(t *testing.T) {
	addr := func(n byte) []netip.Addr { return []netip.Addr{netip.AddrFrom4([4]byte{192, 0, 2, n})} }
	e := exam{
		failedPeers: addr(2), workingPeers: addr(3), wronglyAnswered: addr(10), fileWarnings: []string{"vipd.yaml: it is\n  unwise"},
		Host: Host{NoGossip: errors.New("no link"), Groups: []election.GroupRecord{
			{Name: "web", Offers: []election.Offer{{Reason: election.Reason{Code: election.LinkDown}}}},
		}},
	}
	for p, want := range map[problem.Problem]string{
		{Kind: problem.PeerUnreachable, Subject: "192.0.2.2"}:            "nothing",
		{Kind: problem.PeerUnreachable, Subject: "192.0.2.3"}:            "broken gossip-blocked",
		{Kind: problem.PeerUnreachable, Subject: "192.0.2.20"}:           "broken peer-unreachable",
		{Kind: problem.PeerWrongKey, Subject: "192.0.2.3"}:               "warning wrong-key",
		{Kind: problem.GossipWrongKey, Subject: "192.0.2.2"}:             "warning wrong-key",
		{Kind: problem.StrangerAnswers, Subject: "192.0.2.9,192.0.2.10"}: "broken stranger",
		{Kind: problem.StrangerAnswers, Subject: "192.0.2.10"}:           "nothing",
		{Kind: problem.StrangerAnswers, Subject: "192.0.2.100"}:          "broken stranger",
		{Kind: problem.OwnAddress, Subject: "192.0.2.10"}:                "broken address-in-use",
		{Kind: problem.LinkDown, Subject: "web/a"}:                       "nothing",
		{Kind: problem.LinkDown, Subject: "web/b"}:                       "warning unfit-host",
		{Kind: problem.NoSuchLink, Subject: "web/a"}:                     "warning unfit-host",
		{Kind: problem.NoGossipAddress}:                                  "nothing",
		{Kind: problem.FileWarning, Text: "vipd.yaml: it is unwise."}:    "nothing",
		{Kind: problem.FileWarning, Text: "vipd.yaml: it was unwise."}:   "warning file",
	} {
		if got := summary(relayed(t, e, p)); got != want {
			t.Errorf("%+v: got %s, want %s", p, got, want)
		}
	}
}
