// Package api is vipd-kube's side of the Kubernetes API: copies of what it watches, the
// writes that it makes, and the Lease. No other package imports client-go's types.
package api

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"vipd/internal/config"
	"vipd/internal/kube"
)

// callTimeout limits every request but a watch.
const callTimeout = 10 * time.Second

// Client is a connection to the API server. It is safe for concurrent use.
type Client struct {
	settings config.Kubernetes
	api      kubernetes.Interface
	health   *health
	lease    *lease

	services *mirror[*corev1.Service, *Service]
	slices   *mirror[*discoveryv1.EndpointSlice, slice]
	nodes    *mirror[*corev1.Node, map[string]string]
}

// New reads the kubeconfig, and sends nothing yet. changed is called, and must not block,
// when something that the client watches has changed.
func New(settings config.Kubernetes, userAgent string, changed func()) (*Client, error) {
	c := &Client{settings: settings}
	cfg, err := readKubeconfig(settings.Kubeconfig)
	if err == nil {
		err = c.connect(cfg, userAgent)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig %s: %w", settings.Kubeconfig, err)
	}
	c.services = newMirror(changed, func(s *corev1.Service) (*Service, bool) { return readService(s, settings.Class) })
	c.slices = newMirror(changed, readSlice)
	c.slices.matters = func(s slice) bool {
		service := c.services.find(s.service)
		return service != nil && service.Local
	}
	c.nodes = newMirror(changed, func(n *corev1.Node) (map[string]string, bool) { return n.Labels, true })
	return c, nil
}

func (c *Client) connect(cfg *rest.Config, userAgent string) error {
	c.health = newHealth(cfg.Host, c.settings.Kubeconfig)
	cfg.UserAgent, cfg.ContentType = userAgent, runtime.ContentTypeProtobuf
	cfg.QPS = -1 // the callers limit how many requests are open at once
	cfg.Wrap(c.health.observe)
	client, err := rest.HTTPClientFor(cfg)
	if err != nil {
		return err
	}
	if c.api, err = kubernetes.NewForConfigAndClient(cfg, client); err != nil {
		return err
	}
	// One request that hangs must not use up the time for renewing the Lease.
	quick, err := kubernetes.NewForConfigAndClient(cfg, &http.Client{Transport: client.Transport, Timeout: leaseTimeout})
	if err != nil {
		return err
	}
	c.lease = newLease(quick, c.settings)
	return nil
}

// Run keeps the copies up to date, and checks the permissions, until ctx ends.
func (c *Client) Run(ctx context.Context) {
	core, discovery := c.api.CoreV1().RESTClient(), c.api.DiscoveryV1().RESTClient()
	all := func(*metav1.ListOptions) {}
	ofServices := func(o *metav1.ListOptions) {
		o.LabelSelector = discoveryv1.LabelServiceName + ",!" + corev1.IsHeadlessService
	}
	ownNode := func(o *metav1.ListOptions) { o.FieldSelector = "metadata.name=" + c.settings.Node }

	var tasks sync.WaitGroup
	tasks.Go(func() { c.services.run(ctx, cache.NewFilteredListWatchFromClient(core, "services", "", all)) })
	tasks.Go(func() {
		c.slices.run(ctx, cache.NewFilteredListWatchFromClient(discovery, "endpointslices", "", ofServices))
	})
	tasks.Go(func() { c.nodes.run(ctx, cache.NewFilteredListWatchFromClient(core, "nodes", "", ownNode)) })
	tasks.Go(func() { c.checkPermissions(ctx) })
	tasks.Wait()
}

// Node is this host's Node, or nil if that is not known yet.
func (c *Client) Node() *kube.Node {
	found, version := c.nodes.list()
	switch {
	case version == "":
		return nil
	case len(found) == 0:
		return &kube.Node{Name: c.settings.Node, Missing: true}
	}
	return &kube.Node{Name: c.settings.Node, Labels: found[0]}
}

// Troubles says what keeps the client from its work.
func (c *Client) Troubles() []string {
	troubles := c.health.troubles()
	if node := c.Node(); node != nil && node.Missing {
		troubles = append(troubles, fmt.Sprintf("there is no Node named %s. Set kubernetes.node to this host's name in kubectl get nodes", node.Name))
	}
	return troubles
}
