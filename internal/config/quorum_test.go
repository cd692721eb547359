package config

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

const (
	threeVoters = "voters: [db1, db2, w]"
	quorumGroup = "groups:\n  a:\n    addresses: 192.0.2.1\n    quorum: true\n"
)

// onDB1 is a file of the host db1, in which the first of the cluster's keys is on line 4.
func onDB1(clusterKeys, rest string) string {
	return "node: {name: db1}\n" + head + "  " + clusterKeys + "\n" + rest
}

func TestVotersHaveOneSpelling(t *testing.T) {
	for list, want := range map[string][]string{
		"[W, db2.Example.com, DB1]":                 {"db1", "db2.example.com", "w"},
		"[2001:DB8:0::0013, 192.0.2.12, db1]":       {"192.0.2.12", "2001:db8::13", "db1"},
		"['[2001:db8::1]', 127.0.0.2, 169.254.0.1]": {"127.0.0.2", "169.254.0.1", "2001:db8::1"},
		"\n    - [2001:db8::1]\n    - db1":          {"2001:db8::1", "db1"},
		"DB1":                                       {"db1"},
		"2001:db8::1":                               {"2001:db8::1"},
	} {
		same(t, want, mustParse(t, onDB1("voters: "+list, quorumGroup)).Cluster.Voters)
	}
}

func TestBadVoters(t *testing.T) {
	for list, want := range map[string]string{
		"[db1, db2, db1]":                 `"db1" is the same voter as "db1" (line 4); list each host once`,
		"[db1, db2, DB1]":                 `"DB1" is the same voter as "db1"`,
		"[2001:db8::1, 2001:DB8:0:0::01]": `is the same voter as "2001:db8::1"`,
		"[192.0.2.9, '::ffff:192.0.2.9']": "which is written 192.0.2.9",
		"[192.0.2.09]":                    "has a leading zero",
		"[192.0.2.9:7947]":                "has a port; leave the port out",
		"[db1:7947]":                      "has a port",
		"['[2001:db8::1]:7947']":          "has a port",
		"['fe80::1%eth0']":                "has a zone",
		"[fe80::1]":                       "is a link-local address",
		"[192.0.2.0/24]":                  "is a subnet",
		"[2001:db8::1/64]":                "is a subnet",
		"[192.0.2.11-13]":                 "is not an IP address",
		"[192.0.2.256]":                   "is not an IP address",
		"[0.0.0.0]":                       "is the unspecified address",
		"[224.0.0.18]":                    "is a multicast address",
		"[db1, db2, 192.0.2.1]":           "192.0.2.1 is a virtual address of group a",
		"db1, db2, w":                     hintList,
		"db1,db2,w":                       hintList,
		"[db1 db2 w]":                     hintList,
		"3":                               "is a number",
		"none":                            "write voters: []",
		"db*":                             "is a glob",
		"[db1.]":                          "cannot start or end with",
		"['']":                            "is empty",
		"":                                "has no value",
		"{db1: 1}":                        "needs a single value",
		testKey:                           hidden,
		"[a, b, c, d, e, f, g, h, i, j]":  "has 10 entries, and the limit is 9",

		"[db1, 192.0.2.11, w]\n  bind: 192.0.2.11": "the list has its name db1 too",
	} {
		t.Run(list, func(t *testing.T) {
			_, err := Parse("f.yaml", []byte(onDB1("voters: "+list, quorumGroup)))
			wantError(t, err, "f.yaml:4: cluster.voters", want)
			if err != nil && strings.Contains(err.Error(), "\n") {
				t.Errorf("one mistake gives several problems:\n%v", err)
			}
		})
	}
}

func TestFence(t *testing.T) {
	same(t, time.Second, mustParse(t, onDB1(threeVoters, quorumGroup)).Cluster.Fence)
	for text, want := range map[string]time.Duration{"200ms": 200 * time.Millisecond, "5": 5 * time.Second} {
		same(t, want, mustParse(t, onDB1(threeVoters+"\n  fence: "+text, quorumGroup)).Cluster.Fence)
	}
	for text, want := range map[string]string{"199ms": "use at least 200ms", "5001ms": "use at most 5s", "500": "a bare number is seconds", "true": "not a duration"} {
		_, err := Parse("f.yaml", []byte(onDB1(threeVoters+"\n  fence: "+text, quorumGroup)))
		wantError(t, err, "cluster.fence", want)
	}
}

func TestKeysThatWorkWithAQuorum(t *testing.T) {
	for _, keys := range []string{
		"mode: together", "mode: spread", "mode: per-node", primaryKeys, "ports: 80", "mac: auto", "egress: true",
		"routes: {to: default, via: 198.51.100.1}", "connections: reset", "routed: false",
	} {
		text := onDB1(threeVoters+"\n  fence: 2s", quorumGroup+"    "+keys+"\n")
		must(t, schemaError(t, text))
		if cfg := mustParse(t, text); !cfg.HasQuorum() || len(cfg.Warnings) > 0 {
			t.Errorf("with %q, got %+v and the warnings %q", keys, cfg.Groups, cfg.Warnings)
		}
	}
}

func TestKeysThatCannotHaveAQuorum(t *testing.T) {
	for keys, want := range map[string]string{
		"mode: host":                           "cannot have mode host",
		"mode: anycast\n    routed: true":      "cannot have mode anycast",
		"routed: true":                         "cannot have routed: true",
		"bulk: true":                           "cannot have bulk: true",
		"kubernetes: true":                     "cannot be a pool",
		"connections: keep":                    "cannot keep them",
		"ports: [{port: 80, forward: direct}]": "cannot forward direct",
		"connections: Leave":                   "cannot leave them",
	} {
		_, err := Parse("f.yaml", []byte(onDB1(threeVoters, quorumGroup+"    "+keys+"\n")))
		wantError(t, err, "f.yaml:9: ", "a group with quorum: true", want)
	}
	for _, noVoters := range []string{"", "voters: []"} {
		_, err := Parse("f.yaml", []byte(onDB1(noVoters, quorumGroup)))
		wantError(t, err, "f.yaml:8: groups.a.quorum: needs cluster.voters")
	}
	_, err := Parse("f.yaml", []byte(onDB1("witness: w", quorumGroup)))
	same(t, `f.yaml:4: cluster: unknown key "witness"; did you mean voters?`, fmt.Sprint(err))
}

func TestTheLimitOfAddressesIsForAllGroupsWithAQuorum(t *testing.T) {
	const groups = "groups:\n  a: {quorum: true, addresses: 10.0.0.1-200}\n  b: {addresses: 10.0.1.1-200}\n  c: {quorum: true, addresses: 10.0.2.1-%d}\n"
	mustParse(t, onDB1(threeVoters, fmt.Sprintf(groups, 56)))
	_, err := Parse("f.yaml", []byte(onDB1(threeVoters, fmt.Sprintf(groups, 57))))
	wantError(t, err, "groups.c.quorum: with this group, 257 addresses have a quorum, and the limit is 256")
}

func TestAWitnessNeedsNoGroup(t *testing.T) {
	for _, groups := range []string{"", "groups: {}\n", "groups: {web: {addresses: 192.0.2.1}}\n"} {
		for _, voters := range []string{threeVoters, "voters: [192.0.2.11, db2, w]"} {
			text := onDB1(voters+"\n  failover: 2s", groups)
			must(t, schemaError(t, text))
			if cfg := mustParse(t, text); cfg.HasQuorum() || len(cfg.Warnings) > 0 {
				t.Errorf("got the warnings %q for:\n%s", cfg.Warnings, text)
			}
		}
	}
	_, err := Parse("f.yaml", []byte(onDB1("voters: []", "")))
	wantError(t, err, "there is no groups section")
}

func TestAFileCutBeforeItsGroupsDoesNotMakeAWitness(t *testing.T) {
	old := mustParse(t, onDB1(threeVoters, quorumGroup))
	wantError(t, CheckCutOff(old, mustParse(t, onDB1(threeVoters, ""))), "f.yaml:4: ", "stops before the groups", "groups: {}")
	must(t, CheckCutOff(old, mustParse(t, onDB1(threeVoters, "groups: {}\n"))))
	must(t, CheckCutOff(mustParse(t, onDB1(threeVoters, "log: {level: debug}\n")), mustParse(t, onDB1(threeVoters, ""))))
}

func TestWarningsAboutAQuorum(t *testing.T) {
	for _, c := range []struct{ file, want string }{
		{onDB1("voters: db1", quorumGroup), "list three hosts"},
		{onDB1("voters: [db1, db2]", quorumGroup), "add a third host as a witness"},
		{onDB1("voters: [db1, b, c, d]", quorumGroup), "4 voters survive no more failures than 3"},
		{onDB1("voters: [db1, b, c, d, e, f, g, h, i]", quorumGroup), ""},
		{onDB1("voters: [a, b, c]", quorumGroup), ""},
		{onDB1("voters: [a, b, c]", ""), "db1 is not a voter and no group has quorum: true"},
		{onDB1("voters: [DB1.example.com, b, c]", ""), "db1.example.com is not this host, whose name is db1"},
		{"node: {name: db1.example.com}\n" + head + "  " + threeVoters + "\n" + quorumGroup, "db1 is not this host, whose name is db1.example.com"},
		{onDB1("voters: [db1.example.com, db1, c]", quorumGroup), ""},
		{onDB1("fence: 2s", "groups: {}\n"), "cluster.fence: has no effect without cluster.voters"},
		{onDB1(threeVoters+"\n  fence: 200ms", quorumGroup), "f.yaml:5: cluster.fence: a fence of 200ms is shorter than cluster.failover (300ms)"},
		{onDB1(threeVoters+"\n  fence: 300ms", quorumGroup), ""},
		{onDB1(threeVoters+"\n  failover: 2s", quorumGroup), "; set cluster.fence to 2s, or lower cluster.failover"},
		{onDB1(threeVoters+"\n  failover: 6s", quorumGroup), "; lower cluster.failover"},
	} {
		got := mustParse(t, c.file).Warnings
		if len(got) != min(len(c.want), 1) || !strings.Contains(strings.Join(got, ""), c.want) {
			t.Errorf("want %q, got %q for:\n%s", c.want, got, c.file)
		}
	}
}

func TestAQuorumChangesWithoutARestart(t *testing.T) {
	before := mustParse(t, onDB1(threeVoters, strings.Replace(quorumGroup, "true", "false", 1)))
	same(t, []Change{
		{Key: "cluster.voters", Text: "cluster.voters: adds x; removes w"},
		{Key: "cluster.fence", Text: "cluster.fence: changes from 1s to 2s"},
		{Key: "groups.a.quorum", Text: "groups.a.quorum: changes from false to true"},
	}, Diff(before, mustParse(t, onDB1("voters: [X, DB2, db1]\n  fence: 2", quorumGroup))))
}

func TestAReloadWarnsOfMoreThanOneChangedVoter(t *testing.T) {
	for _, c := range []struct {
		from, to string
		warnings int
	}{
		{"a, b, c", "C, b, a", 0},
		{"a, b, c", "a, b, c, d", 0},
		{"a, b, c", "a, b", 0},
		{"", "a, b, c", 0},
		{"a, b, c", "", 0},
		{"a, b, c", "a, b, d", 1},
		{"a, b, c", "a, b, c, d, e", 1},
		{"a, b, c", "a", 1},
	} {
		with := func(voters string) *Config { return mustParse(t, onDB1("voters: ["+voters+"]", "groups: {}\n")) }
		if got := ReloadWarnings(with(c.from), with(c.to)); len(got) != c.warnings {
			t.Errorf("from [%s] to [%s], got %q", c.from, c.to, got)
		}
	}
}

func TestJSONHasAQuorumOnlyIfTheFileDoes(t *testing.T) {
	with, err := mustParse(t, onDB1(threeVoters, quorumGroup)).JSON()
	must(t, err)
	without, err := mustParse(t, groupWith("quorum: false")).JSON()
	must(t, err)
	for key, value := range map[string]string{`"voters":`: `["db1","db2","w"]`, `"fence":`: `"1s"`, `"quorum":`: "true"} {
		if !strings.Contains(strings.Join(strings.Fields(string(with)), ""), key+value) || strings.Contains(string(without), key) {
			t.Errorf("want %s%s in only the first of:\n%s%s", key, value, with, without)
		}
	}
}

func TestAReloadThatDropsAQuorumWarns(t *testing.T) {
	with := mustParse(t, onDB1(threeVoters, quorumGroup))
	without := mustParse(t, onDB1(threeVoters, strings.Replace(quorumGroup, "quorum: true", "quorum: false", 1)))
	if got := ReloadWarnings(with, without); len(got) != 1 || !strings.Contains(got[0], "groups.a: quorum is no longer set") {
		t.Errorf("got %q", got)
	}
	if got := ReloadWarnings(without, with); got != nil {
		t.Errorf("turning it on gives %q", got)
	}
}

func TestTheManualsFileForAQuorumIsValid(t *testing.T) {
	page, err := os.ReadFile("../../docs/quorum.md")
	must(t, err)
	_, rest, _ := strings.Cut(string(page), "```yaml\n")
	file, _, _ := strings.Cut(rest, "```")
	cfg := mustParse(t, strings.Replace(file, "<output of vipd keygen>", strings.Repeat("A", 42)+"E=", 1)+"node: {name: witness}\n")
	if !cfg.HasQuorum() || len(cfg.Cluster.Voters) != 3 || len(cfg.Warnings) > 0 {
		t.Errorf("it has the voters %v, and the warnings %q", cfg.Cluster.Voters, cfg.Warnings)
	}
}
