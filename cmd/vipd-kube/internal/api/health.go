package api

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// outageShown is how long requests must fail before that is a trouble.
	outageShown = time.Second
	// Permissions are checked again after a refusal, and while one is missing, but not more often than this.
	recheckGap = 3 * time.Second
)

// needed are the permissions that packaging/kube/rbac.yaml gives.
var needed = []struct {
	verbs string
	on    authorizationv1.ResourceAttributes
}{
	{"list watch", authorizationv1.ResourceAttributes{Resource: "services"}},
	{"patch", authorizationv1.ResourceAttributes{Resource: "services", Subresource: "status"}},
	{"list watch", authorizationv1.ResourceAttributes{Resource: "nodes"}},
	{"list watch", authorizationv1.ResourceAttributes{Group: "discovery.k8s.io", Resource: "endpointslices"}},
	{"create", authorizationv1.ResourceAttributes{Resource: "events"}},
	{"get create update", authorizationv1.ResourceAttributes{Group: "coordination.k8s.io", Resource: "leases", Namespace: namespace}},
}

// health follows how the API server answers. It needs no requests of its own for that,
// since each instance reads the Lease about once a second.
type health struct {
	server, kubeconfig string
	refused            chan struct{} // has a signal after a request was forbidden

	mu           sync.Mutex
	failure      string // of the last request
	failingSince time.Time
	missing      []string // permissions
	unchecked    error    // why they could not be checked
}

func newHealth(server, kubeconfig string) *health {
	return &health{server: server, kubeconfig: kubeconfig, refused: make(chan struct{}, 1)}
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func (h *health) observe(next http.RoundTripper) http.RoundTripper {
	return transportFunc(func(req *http.Request) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		switch {
		case errors.Is(req.Context().Err(), context.Canceled):
		case errors.As(err, new(*tls.CertificateVerificationError)):
			h.note(fmt.Sprintf("cannot trust the API server at %s: %v. Use a name or address that its certificate has, and make %s again", h.server, err, h.kubeconfig))
		case err != nil:
			h.note(fmt.Sprintf("cannot reach the API server at %s: %s", h.server, cause(req, err)))
		case resp.StatusCode == http.StatusUnauthorized:
			h.note(fmt.Sprintf("the API server at %s does not accept the credentials in %s. Make that file again with kubeconfig.sh", h.server, h.kubeconfig))
		case resp.StatusCode >= http.StatusInternalServerError:
			h.note(fmt.Sprintf("the API server at %s answers %s", h.server, resp.Status))
		default:
			if h.note(""); resp.StatusCode == http.StatusForbidden {
				h.suspectPermissions()
			}
		}
		return resp, err
	})
}

// cause leaves out the local port, so that the text stays the same while the fault lasts.
func cause(req *http.Request, err error) string {
	if req.Context().Err() != nil {
		return "it does not answer"
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err.Error()
	}
	return err.Error()
}

func (h *health) note(failure string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failure == "" {
		h.failingSince = time.Now()
	}
	h.failure = failure
}

func (h *health) noteCheck(missing []string, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.unchecked = nil; err == nil {
		h.missing = missing
	} else if h.failure == "" { // something has answered, but not with what was asked for
		h.unchecked = err
	}
}

func (h *health) suspectPermissions() {
	select {
	case h.refused <- struct{}{}:
	default:
	}
}

func (h *health) troubles() (troubles []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failure != "" && time.Since(h.failingSince) >= outageShown {
		troubles = append(troubles, h.failure)
	}
	if h.failure == "" && h.unchecked != nil {
		troubles = append(troubles, fmt.Sprintf("%s does not answer as an API server does: %.200v. Check the URL in %s", h.server, h.unchecked, h.kubeconfig))
	}
	if h.missing != nil {
		troubles = append(troubles, fmt.Sprintf("its account lacks the permission to %s. Apply vipd-kube's rbac.yaml", strings.Join(h.missing, ", ")))
	}
	return troubles
}

// checkPermissions names those that are missing, even before they are needed.
func (c *Client) checkPermissions(ctx context.Context) {
	for h := c.health; ; {
		missing, err := c.missingPermissions(ctx)
		h.noteCheck(missing, err)
		if err != nil || missing != nil {
			h.suspectPermissions()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(recheckGap):
		}
		select {
		case <-ctx.Done():
			return
		case <-h.refused:
		}
	}
}

func (c *Client) missingPermissions(ctx context.Context) (missing []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for _, need := range needed {
		for verb := range strings.FieldsSeq(need.verbs) {
			on := need.on
			on.Verb = verb
			question := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &on}}
			answer, err := c.api.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, question, metav1.CreateOptions{})
			if err != nil {
				return nil, err
			}
			if !answer.Status.Allowed {
				missing = append(missing, describe(on))
			}
		}
	}
	return missing, nil
}

func describe(on authorizationv1.ResourceAttributes) string {
	text := on.Verb + " " + strings.TrimSuffix(on.Resource+"/"+on.Subresource, "/")
	if on.Namespace != "" {
		text += " in the namespace " + on.Namespace
	}
	return text
}
