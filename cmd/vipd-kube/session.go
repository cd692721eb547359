package main

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"vipd/cmd/vipd-kube/internal/api"
	"vipd/internal/config"
	"vipd/internal/kube"
	"vipd/systemd"
)

// kubeconfigPoll is how often the kubeconfig is read to see whether it has changed.
const kubeconfigPoll = 2 * time.Second

// session is vipd-kube's life with one set of settings, and one kubeconfig.
type session struct {
	settings config.Kubernetes
	socket   string
	log      *slog.Logger
	notifier *systemd.Notifier

	// api is nil if the kubeconfig cannot be used, and unusable then says why.
	api      *api.Client
	unusable error
	// changes tells of news from the API server or the daemon.
	changes broadcast
	// cluster is nil while the daemon does not answer, or has nothing to offer yet.
	cluster atomic.Pointer[kube.Cluster]
	leading atomic.Bool
	// leaderTrouble is why the leader's last try failed, if it did.
	leaderTrouble atomic.Pointer[string]
}

// run returns when ctx ends, or when the files should be read again.
func (s *session) run(ctx context.Context, hangUps <-chan os.Signal) {
	ctx, end := context.WithCancel(ctx)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer end()

	kubeconfig, _ := os.ReadFile(s.settings.Kubeconfig) // api.New reports the error
	if s.api, s.unusable = api.New(s.settings, "vipd-kube/"+version, s.changes.send); s.api != nil {
		tasks.Go(func() { s.api.Run(ctx) })
		tasks.Go(func() { s.campaign(ctx) })
	}
	tasks.Go(func() {
		defer end()
		(&reporter{session: s}).run(ctx)
	})
	for {
		select {
		case <-ctx.Done():
			return
		case <-hangUps:
			return
		case <-time.After(kubeconfigPoll):
		}
		if s.kubeconfigChanged(kubeconfig) {
			return
		}
	}
}

func (s *session) kubeconfigChanged(old []byte) bool {
	if s.api == nil { // a file that it names may have come
		_, err := api.New(s.settings, "", func() {})
		return err == nil || err.Error() != s.unusable.Error()
	}
	now, err := os.ReadFile(s.settings.Kubeconfig)
	return err == nil && !bytes.Equal(now, old)
}

// campaign tries for the Lease whenever this instance could do a leader's work.
func (s *session) campaign(ctx context.Context) {
	able := func() bool { return s.cluster.Load() != nil }
	for s.changes.waitFor(ctx, func() bool { return able() && s.api.View() != nil }) {
		ctx, resign := context.WithCancel(ctx)
		var watcher sync.WaitGroup
		watcher.Go(func() {
			defer resign()
			s.changes.waitFor(ctx, func() bool { return !able() })
		})
		s.api.Campaign(ctx, s.lead)
		resign()
		watcher.Wait()
	}
}

func (s *session) lead(ctx context.Context) {
	s.log.Info("leading")
	s.leading.Store(true)
	var events sync.WaitGroup
	events.Go(func() { s.announce(ctx) })
	(&leader{session: s}).run(ctx)
	events.Wait()
	s.leading.Store(false)
	s.leaderTrouble.Store(nil)
	s.log.Info("no longer leading")
}
