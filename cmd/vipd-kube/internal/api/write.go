package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"vipd/cmd/vipd-kube/internal/assign"
)

// After any other error than these two, a write may have been made, or may yet be.
var (
	// ErrOutdated says that the Service has changed or gone since it was read.
	ErrOutdated = errors.New("the Service has changed")
	// ErrRefused says that the API server will not make the write.
	ErrRefused = errors.New("the API server refuses")
)

// These types are a strategic merge patch of a Service's status.
type (
	patch struct {
		Metadata patchMetadata `json:"metadata"`
		Status   patchStatus   `json:"status"`
	}
	patchMetadata struct {
		// ResourceVersion makes the write fail if the Service has changed.
		ResourceVersion string   `json:"resourceVersion"`
		DropFinalizers  []string `json:"$deleteFromPrimitiveList/finalizers,omitempty"`
	}
	patchStatus struct {
		LoadBalancer *patchBalancer   `json:"loadBalancer,omitempty"`
		Conditions   []patchCondition `json:"conditions,omitempty"`
	}
	patchBalancer struct {
		Ingress []corev1.LoadBalancerIngress `json:"ingress"` // null deletes it
	}
	patchCondition struct {
		metav1.Condition
		Directive string `json:"$patch,omitempty"`
	}
)

// SetStatus gives s a status, and returns the version that has it.
func (c *Client) SetStatus(ctx context.Context, s *Service, status assign.Status) (Version, error) {
	balancer := &patchBalancer{}
	for _, a := range status.Addresses {
		ingress := corev1.LoadBalancerIngress{IP: a.String()}
		for _, p := range status.Ports {
			ingress.Ports = append(ingress.Ports, corev1.PortStatus{Port: p.Number, Protocol: corev1.Protocol(p.Protocol)})
		}
		balancer.Ingress = append(balancer.Ingress, ingress)
	}
	since := s.decided
	if since.IsZero() || status.Reason.Served() != s.Status.Reason.Served() {
		since = time.Now()
	}
	conditions := []patchCondition{addressed(status, since)}
	if status.OnHosts != s.Status.OnHosts {
		conditions = append(conditions, onHosts(status.OnHosts))
	}
	return c.patch(ctx, s, patch{Status: patchStatus{LoadBalancer: balancer, Conditions: conditions}})
}

// Touch gives s a new version, so that each write that was based on an earlier one fails.
func (c *Client) Touch(ctx context.Context, s *Service) (Version, error) {
	status := s.Status
	if status.Reason == "" {
		status = assign.Undecided()
	}
	// The API server drops a write that changes nothing, and keeps this time in whole seconds.
	since := time.Now()
	if since.Unix() == s.decided.Unix() {
		since = since.Add(time.Second)
	}
	return c.patch(ctx, s, patch{Status: patchStatus{Conditions: []patchCondition{addressed(status, since)}}})
}

// Tidy removes what makes s Untidy.
func (c *Client) Tidy(ctx context.Context, s *Service) (Version, error) {
	p := patch{Metadata: patchMetadata{DropFinalizers: []string{cleanupFinalizer}}}
	if s.Status.Reason != "" {
		p.Status.Conditions = []patchCondition{deleted(addressedType), deleted(onHostsType)}
	}
	return c.patch(ctx, s, p)
}

func addressed(status assign.Status, since time.Time) patchCondition {
	c := metav1.Condition{
		Type: addressedType, Status: metav1.ConditionFalse, LastTransitionTime: metav1.NewTime(since),
		Reason: string(status.Reason), Message: status.Message,
	}
	if status.Reason.Served() {
		c.Status = metav1.ConditionTrue
	}
	return patchCondition{Condition: c}
}

func onHosts(on bool) patchCondition {
	if !on {
		return deleted(onHostsType)
	}
	return patchCondition{Condition: metav1.Condition{
		Type: onHostsType, Status: metav1.ConditionTrue, LastTransitionTime: metav1.Now(),
		Reason: "HostMode", Message: "It has its ports on the own addresses of a pool's hosts.",
	}}
}

func deleted(conditionType string) patchCondition {
	return patchCondition{Condition: metav1.Condition{Type: conditionType}, Directive: "delete"}
}

func (c *Client) patch(ctx context.Context, s *Service, p patch) (Version, error) {
	p.Metadata.ResourceVersion = s.ref.ResourceVersion
	body, err := json.Marshal(p)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// The library's second try would meet its own first one, and call that a conflict.
	var written corev1.Service
	err = c.api.CoreV1().RESTClient().Patch(types.StrategicMergePatchType).MaxRetries(0).
		Namespace(s.ref.Namespace).Resource("services").Name(s.ref.Name).SubResource("status").Body(body).Do(ctx).Into(&written)
	refusal, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case err == nil:
		return Version(written.ResourceVersion), nil
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
		return "", ErrOutdated
	case answered && refusal.Status().Code < http.StatusInternalServerError:
		return "", fmt.Errorf("%w to write the status of Service %s: %w", ErrRefused, s.Name, err)
	}
	return "", fmt.Errorf("cannot write the status of Service %s: %w", s.Name, err)
}

// Announce makes an Event of the reason and message in the status of s.
func (c *Client) Announce(ctx context.Context, s *Service) error {
	now := metav1.Now()
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: s.ref.Name + "."},
		InvolvedObject: s.ref, Type: corev1.EventTypeNormal, Reason: string(s.Status.Reason), Message: s.Status.Message,
		Source: corev1.EventSource{Component: "vipd-kube", Host: c.settings.Node}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	if s.Status.Reason.Troubled() {
		event.Type = corev1.EventTypeWarning
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := c.api.CoreV1().Events(s.ref.Namespace).Create(ctx, event, metav1.CreateOptions{})
	return err
}
