package lab_test

import (
	"context"
	"log"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"vipd/internal/lab"
)

func TestMain(m *testing.M) {
	if os.Getenv(envVictim) != "" {
		lab.Isolate()
		log.Fatal(lab.Run(victim))
	}
	lab.Main(m)
}

func alone(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

func wantReach(t *testing.T, from, to *lab.Host, want bool) {
	t.Helper()
	if want {
		from.WaitServed(to.Addr())
	} else if name := from.Ask(to.Addr()); name != "" {
		t.Fatalf("%s still reaches %s", from, name)
	}
}

func TestHostsAreMachinesOfTheirOwn(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		a, b := l.Host("a"), l.Host("b")
		if got := a.Ask(b.Addr()); got != "b" {
			t.Errorf("the first request was answered by %q", got)
		}
		if !a.PointsAt(b.Addr(), b) {
			t.Errorf("a's cache is %v", a.Neighbours())
		}
		if got := b.Run("sh", "-c", "uname -n; exit 3"); got.Stdout != "b\n" || got.Code != 3 {
			t.Errorf("a program on b gave %v", got)
		}
		if got := a.Addresses(); !slices.Equal(got, []netip.Addr{l.Addr(11)}) {
			t.Errorf("a has %v", got)
		}
	})
}

func TestGatewayJoinsSegments(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		far := l.Segment()
		a, b := l.Host("a"), l.Host("b", far)
		wantReach(t, a, b, false)
		l.Gateway(l.LAN, far)
		wantReach(t, a, b, true)
		wantReach(t, l.Client(far), a, true)
	})
}

func TestFaultsStopTrafficUntilHealed(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		a, b, c := l.Host("a"), l.Host("b"), l.Host("c")
		for _, fault := range []func(){
			b.Cut, b.Mute, b.Deafen, b.Link(0).Unplug, b.PowerOff,
			func() { l.Split(lab.Hosts{b}) },
			func() { l.Drop(a, b) },
			func() { b.Loss(100) },
			func() { b.Block(lab.EchoPort, lab.UDP) },
		} {
			fault()
			wantReach(t, a, b, false)
			wantReach(t, a, c, true)
			l.Heal()
			b.Unblock()
			wantReach(t, a, b, true)
		}
		l.Split(lab.Hosts{a, b})
		wantReach(t, a, b, true)
		wantReach(t, c, b, false)
	})
}

func TestFirewallTellsProtocolsApart(t *testing.T) {
	t.Parallel()
	a, b := lab.Pair(t)
	b.Listen("tcp", ":7")
	b.Block(7, lab.TCP)
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if _, err := a.DialContext(ctx, "tcp", netip.AddrPortFrom(b.Addr6(), 7).String()); err == nil {
		t.Error("TCP got through")
	}
	wantReach(t, a, b, true)
}

func TestListenOutwaitsACopyOfAClosedSocket(t *testing.T) {
	t.Parallel()
	a, _ := lab.Pair(t)
	closed := a.ListenUDP("udp4", ":5300")
	duplicate, err := closed.File()
	if err != nil {
		t.Fatal(err)
	}
	closed.Close()
	time.AfterFunc(100*time.Millisecond, func() { duplicate.Close() })
	if got := a.ListenUDP("udp4", ":5300").LocalAddr().String(); got != "0.0.0.0:5300" {
		t.Errorf("it listens on %s", got)
	}
}

func TestLossDropsItsShareEachWay(t *testing.T) {
	t.Parallel()
	a, b := lab.Pair(t)
	stream := a.Stream(b.Addr())
	a.Lab().Loss(20)
	time.Sleep(1500 * time.Millisecond)
	got := stream.Stop()
	if share := float64(got.Lost) / float64(got.Sent); share < 0.24 || share > 0.48 {
		t.Errorf("want about 36%% of round trips lost: %v", got)
	}
}

func TestStreamMeasuresAnOutage(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		vip, a, client := l.Addr(10), l.Host("a"), l.Client()
		a.Link(0).AddAddr(alone(vip))
		stream := client.Stream(vip)
		start := time.Now()
		stream.Lap() // or the cut would also lose the answers to earlier requests
		a.Cut()
		time.Sleep(300 * time.Millisecond)
		a.Heal()
		atMost := time.Since(start) + 5*time.Millisecond
		stream.WaitServedBy(a)
		got := stream.Stop()
		if got.Lost == 0 || got.Outage < 295*time.Millisecond-2*got.Stall || got.Outage > atMost+got.Stall {
			t.Errorf("after a cut of 300 ms to %v: %v", atMost, got)
		}
	})
}

// Not parallel: it stops the whole test process.
func TestStreamDoesNotBlameTheNetworkForItsOwnStall(t *testing.T) {
	a, b := lab.Pair(t)
	stream := a.Stream(b.Addr())
	a.Run("sh", "-c", `kill -STOP $0; sleep 0.4; kill -CONT $0`, strconv.Itoa(os.Getpid()))
	stream.WaitServedBy(b)
	if got := stream.Stop(); got.Lost != 0 || got.Outage != 0 || got.Stall < 300*time.Millisecond {
		t.Errorf("%v, stall %v", got, got.Stall)
	}
}

func TestObserverSeesEveryOverlapAndInventsNone(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	vip, from, to := l.Addr(10), l.Host("a").Link(0), l.Host("b").Link(0)
	from.AddAddr(alone(vip))
	observer := l.Observe(vip)
	for range 50 {
		to.AddAddr(alone(vip))
		from.RemoveAddr(vip)
		from, to = to, from
	}
	if got := observer.Lap(); got.Moves != 50 || got.Overlaps != 50 || got.Gaps != 0 {
		t.Errorf("adding first: %v", got)
	}
	for range 50 {
		from.RemoveAddr(vip)
		to.AddAddr(alone(vip))
		from, to = to, from
	}
	if got := observer.Stop(); got.Moves != 50 || got.Overlaps != 0 || got.Gaps != 50 {
		t.Errorf("removing first: %v", got)
	}
}

func TestObserverKnowsWhoIsCutOff(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		vip, a, b := l.Addr(10), l.Host("a"), l.Host("b")
		a.Link(0).AddAddr(alone(vip))
		observer := l.Observe(vip)
		a.Cut()
		time.Sleep(50 * time.Millisecond)
		b.Link(0).AddAddr(alone(vip))
		l.Client().WaitServed(vip)
		if got := observer.Lap(); got.Moves != 1 || got.Overlaps != 0 || got.NoHolder < 50*time.Millisecond {
			t.Errorf("while a is cut off: %v", got)
		}
		a.Heal()
		time.Sleep(50 * time.Millisecond)
		a.PowerOff()
		if got := observer.Stop(); got.Overlaps != 1 || got.TwoHolders < 50*time.Millisecond || a.Holds(vip) {
			t.Errorf("after the heal: %v", got)
		}
	})
}

func TestSnifferDecodesFrames(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		a, b := l.Host("a"), l.Host("b")
		sniffer := b.Sniff()
		a.WaitServed(b.Addr())
		asked := sniffer.Frames(func(f lab.Frame) bool { return f.Asks(b.Addr()) })
		if len(asked) == 0 || asked[0].Outgoing || asked[0].Src.String() != a.MAC().String() {
			t.Errorf("questions for b: %v", asked)
		}
		if len(sniffer.Frames(func(f lab.Frame) bool { return f.Outgoing && f.SrcPort == lab.EchoPort && f.To == a.Addr() })) == 0 {
			t.Error("b's reply was not seen")
		}
	})
}

func TestRunReportsAFailureAndCleansUp(t *testing.T) {
	t.Parallel()
	var sleeper *lab.Process
	err := lab.Run(func(t lab.T) {
		sleeper = lab.Single(t).Spawn("sleep", "60")
		lab.Within(t, 0, "the impossible", func() bool { return false })
	})
	if err == nil || !strings.Contains(err.Error(), "the impossible") || sleeper.Running() {
		t.Errorf("error %v, still running %v", err, sleeper.Running())
	}
}
