package heap

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

func percent() uint64 {
	setting := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	metrics.Read(setting)
	return setting[0].Value.Uint64()
}

func TestTheTargetFollowsTheHeapUnlessTheOperatorSetsOne(t *testing.T) {
	before := percent()
	for _, settings := range [][2]string{{"80", ""}, {"", "1GiB"}, {"", ""}} {
		if percent() != before {
			t.Fatal("the operator's setting was changed")
		}
		t.Setenv("GOGC", settings[0])
		t.Setenv("GOMEMLIMIT", settings[1])
		Tune()
	}
	for _, step := range []struct{ size, want uint64 }{{0, 25}, {8 << 20, 100}, {80 << 20, 40}, {0, 25}} {
		live := make([]byte, step.size)
		for deadline := time.Now().Add(30 * time.Second); percent() != step.want; runtime.GC() {
			if time.Now().After(deadline) {
				t.Fatalf("with %d bytes, GOGC is %d, want %d", step.size, percent(), step.want)
			}
			time.Sleep(10 * time.Millisecond) // or the collections' own garbage would look like work
		}
		runtime.KeepAlive(live)
	}
}

func TestABusyProcessGetsTheUsualRoom(t *testing.T) {
	if idle, busy := roomFor(1<<20, 10<<10), roomFor(1<<20, 20<<20); idle != 25 || busy != goDefault {
		t.Errorf("GOGC is %d at rest and %d when busy", idle, busy)
	}
}
