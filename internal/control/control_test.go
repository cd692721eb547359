package control

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// start serves handle until stop is called or the test ends.
func start(t *testing.T, handle Handler) (socket string, stop func()) {
	t.Helper()
	socket = filepath.Join(t.TempDir(), "s")
	server, err := Listen(socket)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- server.Serve(ctx, handle) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
		server.Close()
	})
	t.Cleanup(stop)
	return socket, stop
}

func echo(_ context.Context, req Request, update func(Update)) (any, error) {
	for done := range 3 {
		update(Update{Progress: &Progress{Done: done, Total: 3}})
	}
	if req.Force {
		return nil, errors.New("two\n  lines")
	}
	return Moved{Node: req.To}, nil
}

func TestUpdatesComeInOrderBeforeTheResultOrError(t *testing.T) {
	socket, _ := start(t, echo)
	var seen []int
	got, err := Call[Moved](t.Context(), socket, Request{To: "b"}, func(u Update) { seen = append(seen, u.Progress.Done) })
	if err != nil || got.Node != "b" || !slices.Equal(seen, []int{0, 1, 2}) {
		t.Errorf("got %v, %v after %v", got, err, seen)
	}
	if _, err := Call[Moved](t.Context(), socket, Request{Force: true}, nil); err == nil || err.Error() != "two\n  lines" {
		t.Errorf("got the error %v", err)
	}
}

func TestBadRequestsAreRefusedAndServingGoesOn(t *testing.T) {
	socket, _ := start(t, echo)
	for _, text := range []string{"status\n", `{"command": 1}`, `{"command": "sta`, `{"target": "` + strings.Repeat("x", maxRequest) + `"}`} {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
		if err != nil {
			t.Fatal(err)
		}
		// The server may hang up before it has all of it.
		_, _ = io.WriteString(conn, text)
		_ = conn.CloseWrite()
		answer, _ := io.ReadAll(conn)
		conn.Close()
		if !strings.HasPrefix(string(answer), `{"error":"read the request`) {
			t.Errorf("%.20q got %q", text, answer)
		}
	}
	if _, err := Call[Moved](t.Context(), socket, Request{}, nil); err != nil {
		t.Error(err)
	}
}

func TestClientsAreLimitedAndFreedWhenTheyGo(t *testing.T) {
	began, ended := make(chan struct{}, maxClients+1), make(chan struct{}, maxClients+1)
	socket, stop := start(t, func(ctx context.Context, _ Request, _ func(Update)) (any, error) {
		began <- struct{}{}
		<-ctx.Done()
		ended <- struct{}{}
		return nil, errors.New("the end")
	})
	errs := make(chan error, maxClients)
	first, leave := context.WithCancel(t.Context())
	defer leave()
	for i := range maxClients {
		ctx := t.Context()
		if i == 0 {
			ctx = first
		}
		go func() {
			_, err := Call[[]Event](ctx, socket, Request{Follow: true}, nil)
			errs <- err
		}()
		<-began
	}
	if _, err := Call[Status](t.Context(), socket, Request{}, nil); err == nil || !strings.Contains(err.Error(), "too many") {
		t.Errorf("one client too many got %v", err)
	}

	leave()
	if err := <-errs; !errors.Is(err, context.Canceled) {
		t.Errorf("the client that left got %v", err)
	}
	select {
	case <-ended:
	case <-time.After(time.Minute):
		t.Fatal("the handler outlived its client")
	}
	stop()
	for range maxClients - 1 {
		if err := <-errs; err == nil {
			t.Error("a follower took the daemon's end for success")
		}
	}
}

func TestOneDaemonOwnsTheSocket(t *testing.T) {
	socket, stop := start(t, echo)
	if info, err := os.Stat(socket); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v, %v", info, err)
	}
	if _, err := Listen(socket); err == nil || !strings.Contains(err.Error(), "another vipd") {
		t.Errorf("a second daemon got %v", err)
	}
	if _, err := Call[Moved](t.Context(), socket, Request{}, nil); err != nil {
		t.Errorf("the second daemon disturbed the first: %v", err)
	}
	stop()

	crashed, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		t.Fatal(err)
	}
	crashed.SetUnlinkOnClose(false)
	crashed.Close()
	for _, path := range []string{socket, socket + "-missing"} {
		if _, err := Call[Status](t.Context(), path, Request{}, nil); !errors.Is(err, ErrNotRunning) {
			t.Errorf("with no daemon on %s, got %v", path, err)
		}
	}
	server, err := Listen(socket)
	if err != nil {
		t.Fatalf("after a crash: %v", err)
	}
	server.Close()
}

func TestListenLeavesAnOrdinaryFileAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	if err := os.WriteFile(path, []byte("mine"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := Listen(path)
	if text, _ := os.ReadFile(path); err == nil || string(text) != "mine" {
		t.Errorf("got %v, and the file has %q", err, text)
	}
}
