//go:build kube

package kube

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"vipd/internal/lab"
)

const (
	account         = "system:serviceaccount:vipd:vipd-kube"
	clusterRolePath = "/apis/rbac.authorization.k8s.io/v1/clusterroles/vipd-kube"
	rolePath        = "/apis/rbac.authorization.k8s.io/v1/namespaces/vipd/roles/vipd-kube"
)

type rule struct {
	APIGroups []string `json:"apiGroups"`
	Resources []string `json:"resources"`
	Verbs     []string `json:"verbs"`
}

// permission is one verb on one resource, and the path of the role that grants it.
type permission struct{ role, group, resource, verb string }

func (p permission) String() string { return p.verb + " " + p.resource }

// permissions lists what the two roles grant.
func (c *cluster) permissions() (all []permission) {
	c.t.Helper()
	for _, path := range []string{clusterRolePath, rolePath} {
		var role struct{ Rules []rule }
		c.api.do(http.MethodGet, path, nil, &role)
		for _, r := range role.Rules {
			for _, group := range r.APIGroups {
				for _, resource := range r.Resources {
					for _, verb := range r.Verbs {
						all = append(all, permission{path, group, resource, verb})
					}
				}
			}
		}
	}
	return all
}

// grant makes the roles grant exactly these permissions.
func (c *cluster) grant(permissions []permission) {
	c.t.Helper()
	rules := map[string][]rule{}
	for _, p := range permissions {
		rules[p.role] = append(rules[p.role], rule{[]string{p.group}, []string{p.resource}, []string{p.verb}})
	}
	for path, list := range rules {
		c.api.do(http.MethodPatch, path, mergePatch(list, "rules"), nil)
	}
}

// allows asks the API server whether vipd-kube's account has the permission in its own namespace.
func (c *cluster) allows(p permission) bool {
	c.t.Helper()
	resource, subresource, _ := strings.Cut(p.resource, "/")
	attributes := pairs{"namespace": "vipd", "group": p.group, "resource": resource, "subresource": subresource, "verb": p.verb}
	question := mergePatch(map[string]any{"user": account, "resourceAttributes": attributes}, "spec")
	var review struct{ Status struct{ Allowed bool } }
	c.api.do(http.MethodPost, "/apis/authorization.k8s.io/v1/subjectaccessreviews", question, &review)
	return review.Status.Allowed
}

// This also shows that the manifest is minimal: vipd-kube misses each of its permissions.
func TestEachMissingPermissionIsNamed(t *testing.T) {
	c := newCluster(t)
	worker, addr := c.addNode("w1", nil), c.lab.Addr(100)
	c.configure(pool("services", "selector: "+notMaster, addr))
	c.startDaemons()

	shipped := c.permissions()
	if len(shipped) != 11 {
		t.Errorf("want the manifest to grant 11 permissions, got %v", shipped)
	}
	for _, missing := range shipped {
		c.run(strings.ReplaceAll(missing.String(), "/", " "), func(t *testing.T) {
			c.grant(slices.DeleteFunc(slices.Clone(shipped), func(p permission) bool { return p == missing }))
			lab.Eventually(t, "the permission to be gone", func() bool { return !c.allows(missing) })
			// With these, there is a Lease to create, a status to write and an Event to send.
			c.api.remove(leasePath)
			c.create("web")
			c.create("lost", inGroup("nowhere"))

			c.startCompanions(worker)
			defer c.stopCompanions(worker)
			c.waitProblem(worker, "companion-trouble", missing.String())
			waitFor(t, "the log to name the permission", c.companions[worker].Stderr,
				func(log string) bool { return strings.Contains(log, missing.String()) })

			start := time.Now()
			c.grant(shipped)
			c.waitCompanionWell(worker)
			t.Logf("the trouble cleared after %v", since(start))
			c.waitAddrs("web", addr)
			c.waitPending("lost", "NoSuchGroup")
		})
	}
}
