package hook

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"vipd/internal/config"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// gate is a shell line that waits, for 30 s at most, until the test opens it.
const gate = "for i in $(seq 600); do [ -e open ] && break; sleep 0.05; done"

type rig struct {
	*Runner
	t    *testing.T
	log  bytes.Buffer
	stop func()
}

// start runs a Runner whose hooks work in an empty folder.
func start(t *testing.T, limit time.Duration) *rig {
	t.Chdir(t.TempDir())
	r := &rig{t: t}
	r.Runner = New(slog.New(slog.NewTextHandler(&r.log, nil)))
	r.timeLimit = limit
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := r.Run(ctx); err != nil {
			t.Error(err)
		}
	}()
	r.stop = func() { cancel(); <-done }
	t.Cleanup(r.stop)
	return r
}

func (r *rig) open() {
	if err := os.WriteFile("open", nil, 0o600); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) settle() {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), 25*time.Second)
	defer cancel()
	if r.Wait(ctx); ctx.Err() != nil {
		r.t.Fatal("hooks still run")
	}
}

func (r *rig) awaitWords(file string, n int) {
	r.t.Helper()
	for deadline := time.Now().Add(20 * time.Second); len(words(file)) < n; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("%s has %q, want %d words", file, words(file), n)
		}
	}
}

func direction(acquired bool) Kind {
	if acquired {
		return OnAcquire
	}
	return OnRelease
}

func words(file string) []string {
	data, _ := os.ReadFile(file)
	return strings.Fields(string(data))
}

func shell(lines ...string) (commands []config.Command) {
	for _, line := range lines {
		commands = append(commands, config.Command{"sh", "-c", line})
	}
	return commands
}

func address(i int) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, byte(i)}) }

func TestValuesArriveAsText(t *testing.T) {
	r := start(t, timeLimit)
	r.Enqueue(Event{
		Group: "web", Kind: OnAcquire, Node: "$(touch x)", Reason: "a; b\x00",
		Addresses: []netip.Addr{address(1), netip.MustParseAddr("2001:db8::1")},
		Commands:  shell(`echo "$VIPD_GROUP|$VIPD_ADDRESSES|$VIPD_NODE|$VIPD_REASON" >out`),
	})
	r.settle()
	if got, _ := os.ReadFile("out"); string(got) != "web|192.0.2.1 2001:db8::1|$(touch x)|a; b\n" {
		t.Fatalf("got %q", got)
	}
}

func TestHooksRunOneAtATimeInOrder(t *testing.T) {
	r := start(t, timeLimit)
	var want []string
	for i := range maxQueued {
		r.Enqueue(Event{Group: "web", Kind: direction(i%2 == 0), Reason: fmt.Sprint(i),
			Commands: shell("sleep 0.01; echo a$VIPD_REASON >>out", "echo b$VIPD_REASON >>out")})
		want = append(want, fmt.Sprint("a", i), fmt.Sprint("b", i))
	}
	r.settle()
	if got := words("out"); !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestFlipsBehindASlowHookEndInTheTruth(t *testing.T) {
	r := start(t, timeLimit)
	r.Enqueue(Event{Group: "web", Commands: shell("echo yes >started; " + gate)})
	r.awaitWords("started", 1)
	truth := map[string]string{}
	for i := range 10000 {
		acquired := i%2 == 0
		truth[address(i%3).String()] = fmt.Sprint(acquired)
		r.Enqueue(Event{Group: "web", Kind: direction(acquired), Addresses: []netip.Addr{address(i % 3)},
			Commands: shell(fmt.Sprintf("for a in $VIPD_ADDRESSES; do echo $a=%t >>out; done", acquired))})
	}
	r.open()
	r.settle()
	got := map[string]string{}
	for _, word := range words("out") {
		addr, state, _ := strings.Cut(word, "=")
		got[addr] = state
	}
	if !maps.Equal(got, truth) || len(words("out")) > 3*maxQueued {
		t.Fatalf("ran %q, want to end in %v", words("out"), truth)
	}
}

func TestCoalesceKeepsEachAddressesLastDirection(t *testing.T) {
	outcome := func(events []Event) map[netip.Addr]bool {
		held := map[netip.Addr]bool{}
		for _, e := range events {
			for _, addr := range e.Addresses {
				held[addr] = e.Kind == OnAcquire
			}
		}
		return held
	}
	event := rapid.Custom(func(t *rapid.T) Event {
		acquired := rapid.Bool().Draw(t, "acquired")
		addrs := rapid.SliceOfN(rapid.Map(rapid.IntRange(1, 6), address), 0, 4).Draw(t, "addresses")
		return Event{Kind: direction(acquired), Addresses: addrs, Commands: shell(fmt.Sprint(acquired))}
	})
	rapid.Check(t, func(t *rapid.T) {
		events := rapid.SliceOfN(event, 1, 20).Draw(t, "events")
		want, last := outcome(events), events[len(events)-1]
		got := coalesce(events)
		if len(got) > 2 || !maps.Equal(outcome(got), want) || got[len(got)-1].Kind != last.Kind {
			t.Fatalf("got %v, want %v", got, want)
		}
		for _, e := range got {
			if e.Commands[0][2] != fmt.Sprint(e.Kind == OnAcquire) {
				t.Fatalf("%v has the other direction's commands", e)
			}
		}
	})
}

func TestGroupsRunSideBySideWithinTheBound(t *testing.T) {
	r := start(t, timeLimit)
	const groups = maxParallel + 3
	for i := range groups {
		r.Enqueue(Event{Group: fmt.Sprint(i), Commands: shell("echo x >>started; " + gate)})
	}
	r.awaitWords("started", maxParallel)
	time.Sleep(100 * time.Millisecond)
	if n := len(words("started")); n != maxParallel {
		t.Errorf("%d hooks run at once, want %d", n, maxParallel)
	}
	r.open()
	r.settle()
	if n := len(words("started")); n != groups {
		t.Errorf("%d hooks ran, want %d", n, groups)
	}
}

func TestTheLargestGroupReachesItsHook(t *testing.T) {
	r := start(t, timeLimit)
	var addrs []netip.Addr
	var want []string
	for a := netip.MustParseAddr("2001:db8:aaaa:bbbb:cccc:dddd:eeee:1000"); len(addrs) < 4096; a = a.Next() {
		addrs, want = append(addrs, a), append(want, a.String())
	}
	r.Enqueue(Event{Group: "pool", Kind: OnAcquire, Addresses: addrs, Commands: shell(`echo "$VIPD_ADDRESSES" >>out`)})
	r.settle()
	if got := words("out"); !slices.Equal(got, want) {
		t.Fatalf("the hook saw %d addresses; failures: %v", len(got), r.Failures())
	}
}

func TestAFailureIsLoggedOnceAndClearedBySuccess(t *testing.T) {
	r := start(t, timeLimit)
	r.Enqueue(Event{Group: "web", Kind: OnAcquire, Commands: shell("seq 100000; exit 3", "echo ran >out")})
	r.settle()
	f := r.Failures()["web"]
	if f.Hook != "on_acquire" || f.Command != "seq 100000; exit 3" || !strings.HasPrefix(f.Detail, "exit status 3: ") {
		t.Errorf("failure: %v", f)
	}
	if log := r.log.String(); strings.Count(log, "\n") != 1 || len(log) > 500 || !strings.Contains(log, "99999 100000") {
		t.Errorf("log: %s", log)
	}
	if len(words("out")) != 1 {
		t.Error("the command after the failed one did not run")
	}
	r.Enqueue(Event{Group: "web", Commands: shell("true")})
	r.settle()
	if got := r.Failures(); len(got) != 0 {
		t.Errorf("after a success: %v", got)
	}
}

func TestAHungHookTimesOut(t *testing.T) {
	r := start(t, 100*time.Millisecond)
	r.Enqueue(Event{Group: "web", Kind: OnRelease, Commands: shell("trap '' TERM; sleep 100")})
	r.settle()
	if f := r.Failures()["web"]; f.Hook != "on_release" || f.Detail != "timed out after 0.1s" {
		t.Fatalf("failure: %v", f)
	}
}

func TestABackgroundChildOutlivesItsHook(t *testing.T) {
	r := start(t, timeLimit)
	r.Enqueue(Event{Group: "web", Commands: shell("(" + gate + "; echo noise; echo alive >out) &")})
	r.settle()
	r.open()
	r.awaitWords("out", 1)
}

func TestStopEndsTheRunningHookAndDropsTheRest(t *testing.T) {
	r := start(t, timeLimit)
	r.Enqueue(Event{Group: "web", Commands: shell("echo $$ >pid; sleep 100", "echo ran >out")})
	r.Enqueue(Event{Group: "web", Commands: shell("echo ran >out")})
	r.awaitWords("pid", 1)
	r.stop()
	r.Enqueue(Event{Group: "web", Commands: shell("echo ran >out")})
	r.settle()
	if _, err := os.Stat("/proc/" + words("pid")[0]); err == nil || len(words("out")) > 0 {
		t.Fatalf("hook still there: %t; later hooks: %q", err == nil, words("out"))
	}
	if !strings.Contains(r.log.String(), "dropped=1") {
		t.Errorf("log: %s", &r.log)
	}
}
