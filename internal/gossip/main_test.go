package gossip

import (
	"context"
	"net/netip"
	"testing"
	"time"

	"go.uber.org/goleak"

	"vipd/internal/config"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	loopback   = netip.MustParseAddr("127.0.0.1")
	keyA, keyB = config.Key{1}, config.Key{2}
)

func cluster(name string, keys ...config.Key) config.Cluster {
	return config.Cluster{Name: name, Keys: keys}
}

// start runs a node on a spare port until the test ends.
func start(t *testing.T, c config.Cluster) *Node {
	t.Helper()
	n, err := Listen(netip.AddrPortFrom(loopback, 0), c)
	// The spare TCP port may be taken in UDP.
	for try := 0; err != nil && try < 5; try++ {
		n, err = Listen(netip.AddrPortFrom(loopback, 0), c)
	}
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- n.Run(ctx) }()
	t.Cleanup(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
		if err := n.Close(); err != nil {
			t.Error(err)
		}
	})
	return n
}

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for end := time.Now().Add(20 * time.Second); !ok(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}
