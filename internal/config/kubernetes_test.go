package config

import (
	"strings"
	"testing"
)

func TestPoolDefaults(t *testing.T) {
	cfg := mustParse(t, head+"node: {name: W1}\nkubernetes: {kubeconfig: /etc/k.yaml}\n"+
		"groups: {pool: {kubernetes: yes, addresses: 192.0.2.100-116}, plain: {addresses: 192.0.2.10}}\n")
	same(t, Kubernetes{Kubeconfig: "/etc/k.yaml", Node: "w1"}, cfg.Kubernetes)
	same(t, []Mode{Together, Spread}, []Mode{cfg.Groups[0].Mode, cfg.Groups[1].Mode})
	same(t, []bool{false, true}, []bool{cfg.Groups[0].Kubernetes, cfg.Groups[1].Kubernetes})
}

func TestPoolProblems(t *testing.T) {
	for text, want := range map[string]string{
		"groups: {a: {kubernetes: true, mode: together, addresses: 192.0.2.10}}": "use spread or host",
		"groups: {a: {kubernetes: true, mode: per-node, addresses: 192.0.2.10}}": "use spread or host",
		"groups: {a: {kubernetes: true, mode: host, ports: [80]}}":               "kube-proxy forwards",
		"groups: {a: {kubernetes: maybe, addresses: 192.0.2.10}}":                "use true or false",
		"groups: {a: {k8s: true, addresses: 192.0.2.10}}":                        "kubernetes",
		"groups: {}\nkubernetes: {class: two words}":                             "cannot contain a space",
		"groups: {}\nkubernetes: {node: w_1}":                                    "Node name",
		"groups: {}\nkubernetes: {loadBalancerClass: a}":                         "class",
	} {
		if _, err := Parse("vipd.yaml", []byte(head+text+"\n")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", text, err, want)
		}
	}
}
