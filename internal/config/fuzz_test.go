package config

import (
	"errors"
	"strings"
	"testing"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{fixture(f, "sample.yaml"), fixture(f, "full.yaml"), fixture(f, "racks.yaml"), "", "a: &a [*a]", "\xff\xfea\x00", "```\n<<: x\n```"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		cfg, err := Parse("f.yaml", data)
		if err != nil {
			report, ok := errors.AsType[*Error](err)
			if !ok || len(report.Problems) == 0 {
				t.Fatalf("an error with no problems: %v", err)
			}
			for _, p := range report.Problems {
				if text := p.String(); strings.Contains(text, "\n") || strings.Contains(text, testKey) {
					t.Fatalf("not one line without the key: %s", text)
				}
			}
			return
		}
		_, err = cfg.JSON()
		must(t, err)
		same(t, 0, len(Diff(cfg, mustParse(t, string(data)))))
	})
}

func FuzzAddresses(f *testing.F) {
	for _, seed := range []string{"192.0.2.10/24", "192.0.2.96/28", "192.0.2.100 – 116", "2001:db8::10-1f", "2001:db8::/64", "255.255.255.254-255"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		all, err := parseAddresses(text)
		if (err == nil) != (len(all) > 0) || len(all) > maxAddresses {
			t.Fatalf("%d addresses, error %v", len(all), err)
		}
		for i, a := range all {
			if !a.Addr.IsGlobalUnicast() || i > 0 && a.Addr != all[i-1].Addr.Next() {
				t.Fatalf("address %d is %s", i, a.Addr)
			}
		}
	})
}

func FuzzSelector(f *testing.F) {
	for _, seed := range []string{"site=tor1,pool in (a,b),!spare", "a!=b, c notin (d), e", "a==", "a in ("} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if s, err := ParseSelector(text); err == nil {
			again, err := ParseSelector(s.String())
			must(t, err)
			same(t, s, again)
		}
	})
}

func FuzzCommunity(f *testing.F) {
	for _, seed := range []string{"65000:100", "65535:65281", "local-AS", "large:1:2:3", "4200000000:0:1", "1:", ":"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var r report
		var first, again RouteAttributes
		r.addCommunity(&first, &value{text: text})
		if names := first.CommunityNames(); len(names)+r.failures != 1 {
			t.Fatalf("got %q and %d errors", names, r.failures)
		} else if len(names) == 1 {
			r.addCommunity(&again, &value{text: names[0]})
		}
		same(t, first, again)
	})
}
