package config

import "testing"

func TestBulk(t *testing.T) {
	for _, more := range []string{"", "mode: spread", "mode: per-node", "kubernetes: true", "ports: [80]", "connections: keep", "egress: false", "routes: []"} {
		text := groupWith("bulk: true\n    " + more)
		must(t, schemaError(t, text))
		if g := mustParse(t, text).Groups[0]; !g.Bulk {
			t.Errorf("with %q, got %+v", more, g)
		}
	}
	before, after := mustParse(t, groupWith("bulk: no")), mustParse(t, groupWith("bulk: Yes"))
	same(t, []string{"groups.a.bulk: changes from false to true"}, convert(Diff(before, after), func(c Change) string { return c.Text }))
}

func TestKeysThatBulkRefuses(t *testing.T) {
	for keys, want := range map[string]string{
		"bulk: 1000":                   "use true or false",
		"bulk: true\n    mac: auto":    "has a virtual MAC",
		"bulk: true\n    egress: true": "none can be the source",
		"bulk: true\n    routes: [{to: 10.9.0.0/16, via: 192.0.2.1}]":                "cannot have routes",
		"bulk: true\n    rules: [{from: 192.0.2.10, table: 7}]":                      "cannot have rules",
		"bulk: true\n  b: {bulk: true, mode: host}":                                  "holds no address",
		"bulk: true\n  b: {bulk: true, addresses: [fe80::5], interface: eth0}":       "link-local",
		"bulk: true\n  b: {bulk: true, addresses: [{address: 10.0.0.5, mac: auto}]}": "has a virtual MAC",
	} {
		t.Run(keys, func(t *testing.T) {
			_, err := Parse("f.yaml", []byte(groupWith(keys)))
			wantError(t, err, want)
		})
	}
}
