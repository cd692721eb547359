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
		}
		runtime.KeepAlive(live)
	}
}
