package api

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/ptr"

	"vipd/internal/config"
)

const namespace = "vipd"

// These are short, since a wrong guess about the leader costs only time.
const (
	leaseDuration = 5 * time.Second
	leaseDeadline = 3 * time.Second // a leader that cannot renew for this long stops
	leaseTimeout  = 2 * time.Second // of one request
	leaseRetry    = time.Second
)

type lease struct {
	resourcelock.LeaseLock
	api kubernetes.Interface
}

func newLease(api kubernetes.Interface, settings config.Kubernetes) *lease {
	name := "vipd-kube"
	if settings.Class != "" { // a class is no valid name
		sum := sha256.Sum256([]byte(settings.Class))
		name = fmt.Sprintf("%s-%x", name, sum[:4])
	}
	return &lease{api: api, LeaseLock: resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Client: api.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: settings.Node + "_" + rand.Text()[:8]},
	}}
}

// Create makes the namespace too. It is missing where an administrator's kubeconfig is
// used in place of the manifest's account.
func (l *lease) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	err := l.LeaseLock.Create(ctx, record)
	if !apierrors.IsNotFound(err) {
		return err
	}
	_, err = l.api.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	return l.LeaseLock.Create(ctx, record)
}

// Campaign waits for the Lease, and runs lead until that is lost or ctx ends. It then gives
// the Lease up.
func (c *Client) Campaign(ctx context.Context, lead func(context.Context)) {
	// The library starts its callback in a goroutine that it does not wait for.
	elected, over := make(chan context.Context, 1), make(chan struct{})
	go func() {
		defer close(over)
		leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
			Lock: c.lease, LeaseDuration: leaseDuration, RenewDeadline: leaseDeadline, RetryPeriod: leaseRetry, ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(ctx context.Context) { elected <- ctx },
				OnStoppedLeading: func() {},
			},
		})
	}()
	select {
	case ctx := <-elected:
		lead(ctx)
		<-over
	case <-over:
	}
}

// Term is one unbroken time for which an instance has the Lease.
type Term struct {
	lease       types.UID
	transitions int32
}

// ErrDeposed says that another instance has the Lease, or has had it meanwhile.
var ErrDeposed = errors.New("another vipd-kube has taken the Lease")

// Term asks the API server whether this instance has the Lease now.
func (c *Client) Term(ctx context.Context) (Term, error) {
	found, err := c.lease.Client.Leases(namespace).Get(ctx, c.lease.LeaseMeta.Name, metav1.GetOptions{})
	if err != nil {
		return Term{}, fmt.Errorf("read the Lease: %w", err)
	}
	if ptr.Deref(found.Spec.HolderIdentity, "") != c.lease.Identity() {
		return Term{}, ErrDeposed
	}
	return Term{found.UID, ptr.Deref(found.Spec.LeaseTransitions, 0)}, nil
}
