package metrics

import (
	"bytes"
	"context"
	"math"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/common/expfmt"

	"vipd/election"
)

// official returns the page that Prometheus's own client writes, as the first release did.
func official(t *testing.T, of ...prometheus.Collector) string {
	t.Helper()
	registry := prometheus.NewRegistry()
	registry.MustRegister(of...)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	var text bytes.Buffer
	for _, f := range families {
		if _, err := expfmt.MetricFamilyToText(&text, f); err != nil {
			t.Fatal(err)
		}
	}
	return text.String()
}

func TestThePageIsWhatTheOfficialClientWrites(t *testing.T) {
	out := page{}
	out.gauge("unused", "No series.", "a")
	ours, theirs := out.gauge("odd", "Odd values.", "z", "a"), prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "odd", Help: "Odd values."}, []string{"z", "a"})
	texts := []string{"", "web", "web 2", "web-2", `a"b\c`, "a\nb\t", "é日本"}
	values := []float64{0, 1, -1, .25, 1e6, 123456789, 1e-7, math.MaxUint64, math.Inf(1), math.NaN()}
	for i, z := range texts {
		for j, a := range texts {
			value := values[(i+j)%len(values)]
			theirs.WithLabelValues(z, a).Set(value)
			ours(value, z, a)
			ours(42, z, a)
		}
	}
	ours(1, "\xff", "not UTF-8")

	e := newExporter(Source{})
	histogram := prometheus.NewHistogram(prometheus.HistogramOpts{Name: "took", Help: "Times.", Buckets: []float64{.01, .025, .05, .1, .2, .3, .5, 1, 2.5, 5, 15}})
	for _, took := range []time.Duration{0, 200 * time.Millisecond, 206 * time.Millisecond, time.Minute} {
		e.observe(election.Move{Kind: election.Acquired, Cause: election.HolderLost, Took: took})
		histogram.Observe(took.Seconds())
	}
	out.histogram("took", "Times.", e.failovers)

	if diff := cmp.Diff(official(t, theirs, histogram), string(out.appendTo(nil))); diff != "" {
		t.Error(diff)
	}
}

func TestGoAndProcessSeriesAreThoseOfTheOfficialClient(t *testing.T) {
	text, err := newExporter(Source{State: fullState}).scrape(context.Background())
	if err != nil {
		t.Fatal(err)
	}
	ours, _, _ := strings.Cut(string(text), "# HELP vipd_")
	theirs := official(t, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	helpAndValues := regexp.MustCompile(`(?m)^# HELP .*\n| [0-9][0-9.e+-]*$`)
	if diff := cmp.Diff(helpAndValues.ReplaceAllString(theirs, ""), helpAndValues.ReplaceAllString(ours, "")); diff != "" {
		t.Fatal(diff)
	}

	// The second page is a moment later, so only some values must be equal. The rest must be of the same size.
	for name, factor := range map[string]float64{
		"process_start_time_seconds": 1, "process_max_fds": 1, "process_virtual_memory_max_bytes": 1,
		"go_gc_gogc_percent": 1, "go_gc_gomemlimit_bytes": 1, "go_sched_gomaxprocs_threads": 1,
		"process_resident_memory_bytes": 2, "process_virtual_memory_bytes": 2, "process_open_fds": 2, "go_memstats_sys_bytes": 2,
	} {
		value := func(text string) float64 {
			n, _ := strconv.ParseFloat(regexp.MustCompile(`(?m)^` + name + ` (.*)`).FindStringSubmatch(text)[1], 64)
			return n
		}
		if got, want := value(ours), value(theirs); got > want*factor || got < want/factor {
			t.Errorf("%s is %v, want %v", name, got, want)
		}
	}
}
