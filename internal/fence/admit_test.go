package fence

import (
	"log/slog"
	"net/netip"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/config"
)

// forbidden runs f on a thread that the kernel denies nftables. The thread ends with it.
func forbidden(t *testing.T, f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		var none [2]unix.CapUserData
		if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
			t.Error(err)
			return
		}
		f()
	}()
	<-done
}

func TestOnlyAQuorumNeedsTheFence(t *testing.T) {
	with, without := &config.Config{Groups: []config.Group{{Name: "db", Quorum: true}}}, &config.Config{Groups: []config.Group{{Name: "db"}}}
	if err := Admit(with); err != nil {
		t.Error(err)
	}
	if exist, err := tablesExist(trialName); exist || err != nil {
		t.Errorf("the trial may have left its tables: %v", err)
	}
	forbidden(t, func() {
		if err := Admit(with); err == nil || !strings.Contains(err.Error(), "group db") {
			t.Errorf("with a quorum: %v", err)
		}
		if err := Admit(without); err != nil {
			t.Errorf("without one: %v", err)
		}
	})
}

func TestTablesThatCannotBeReadAreNotTakenForNone(t *testing.T) {
	s := newSite(t, false)
	s.run()
	s.renew(long, s.vip)
	s.stop()
	options := Options{Port: port, Log: slog.New(slog.DiscardHandler)}
	var blind *Worker
	forbidden(t, func() {
		if _, _, err := Adopt(options); err == nil {
			t.Error("a file with a quorum may start")
		}
		options.Optional = true
		blind, _, _ = Adopt(options)
	})
	if blind == nil {
		t.Fatal("a file without a quorum may not start")
	}
	defer blind.Close()
	if blind.start(&job{GateOrder: election.GateOrder{Addrs: []netip.Addr{s.vip}, For: long}}) == nil {
		t.Error("gates that were never read have been replaced")
	}
}
