package main

import (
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

// kubeconfigPoll is how often the kubeconfig is looked at for a change.
const kubeconfigPoll = 2 * time.Second

// session is vipd-kube's life with one set of settings, and one kubeconfig.
type session struct {
	settings config.Kubernetes
	// daemons are the settings that the daemon last had. When they change, the file is read again.
	daemons *kube.Settings
	// badFile is why the settings are not those of the file, if they are not.
	badFile  error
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

	kubeconfig, _ := os.Stat(s.settings.Kubeconfig) // api.New reports the error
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

func (s *session) kubeconfigChanged(old os.FileInfo) bool {
	if s.api == nil { // a file that it names may have come
		_, err := api.New(s.settings, "", func() {})
		return err == nil || err.Error() != s.unusable.Error()
	}
	now, err := os.Stat(s.settings.Kubeconfig)
	if err != nil {
		return false // the one in use may still work
	}
	return !os.SameFile(now, old) || !now.ModTime().Equal(old.ModTime())
}
