package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"text/tabwriter"
	"time"

	"golang.org/x/sys/unix"
)

const (
	resultsDir = ".cache/bench"
	chartPath  = "docs/failover.svg"
)

// result is one line of the table.
type result struct {
	Row     string `json:"row"`
	Measure string `json:"measure"`
	Rival   string `json:"rival,omitempty"` // keepalived's figure, unless it says otherwise
	Vipd    string `json:"vipd"`
	Target  string `json:"target,omitempty"` // empty for a figure that is only reported
	Pass    bool   `json:"pass"`
	Note    string `json:"note,omitempty"`

	// Samples holds the raw times, by daemon.
	Samples map[string]times `json:"samples_ns,omitempty"`
	// Chart is the title under which the chart draws the samples, if it does.
	Chart string `json:"chart,omitempty"`
}

func (r result) verdict() string {
	switch {
	case r.Target == "":
		return ""
	case r.Pass:
		return "pass"
	default:
		return "FAIL"
	}
}

// record is all that a run found.
type record struct {
	Started time.Time `json:"started"`
	Quick   bool      `json:"quick"`
	Machine string    `json:"machine"`
	Results []result  `json:"results"`
}

func (rec record) missed() (n int) {
	for _, r := range rec.Results {
		if r.Target != "" && !r.Pass {
			n++
		}
	}
	return n
}

func (rec record) print(w io.Writer) {
	fmt.Fprintf(w, "\n%s\n", rec.Machine)
	if rec.Quick {
		fmt.Fprintln(w, "This was a smoke run, with too few samples to quote.")
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nMEASURE\tKEEPALIVED\tVIPD\tTARGET\tRESULT")
	for _, r := range rec.Results {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", r.Measure, cmp.Or(r.Rival, "-"), r.Vipd, cmp.Or(r.Target, "-"), cmp.Or(r.verdict(), "-"))
	}
	_ = table.Flush()
	fmt.Fprintln(w)
	for _, r := range rec.Results {
		if r.Note != "" {
			fmt.Fprintf(w, "%s: %s\n", r.Measure, r.Note)
		}
	}
}

// save writes the record and its chart. The chart in the docs is replaced only
// by a full-length run that has all its panels.
func (rec record) save() error {
	text, err := json.MarshalIndent(rec, "", "  ")
	if err != nil {
		return err
	}
	base := filepath.Join(resultsDir, rec.Started.Format("20060102-150405"))
	files := map[string][]byte{base + ".json": append(text, '\n')}
	if panels := rec.panels(); len(panels) > 0 {
		files[base+".svg"] = drawChart(panels, rec.Machine)
		if !rec.Quick && len(panels) == chartPanels {
			files[chartPath] = files[base+".svg"]
		}
	}
	for path, content := range files {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, content, 0o644); err != nil {
			return err
		}
		fmt.Println("wrote", path)
	}
	return nil
}

func (rec record) panels() []result {
	return slices.DeleteFunc(slices.Clone(rec.Results), func(r result) bool { return r.Chart == "" })
}

func describeMachine() string {
	find := func(pattern string, text []byte, fallback string) string {
		if match := regexp.MustCompile(pattern).FindSubmatch(text); match != nil {
			return string(match[1])
		}
		return fallback
	}
	var name unix.Utsname
	_ = unix.Uname(&name)
	cpus, _ := os.ReadFile("/proc/cpuinfo")
	version, _ := exec.Command("keepalived", "--version").CombinedOutput()
	return fmt.Sprintf("%d cores of %s, Linux %s, keepalived %s", runtime.NumCPU(),
		find(`model name\s*: (.*)`, cpus, runtime.GOARCH),
		find(`^([\d.]+)`, name.Release[:], "of unknown version"),
		find(`Keepalived v(\S+)`, version, "not installed"))
}

// times is a set of measurements.
type times []time.Duration

func (ts times) median() time.Duration {
	sorted := slices.Sorted(slices.Values(ts))
	return (sorted[(len(ts)-1)/2] + sorted[len(ts)/2]) / 2
}

// percentile uses the nearest rank: the 95th of 20 samples is the 19th.
func (ts times) percentile(p int) time.Duration {
	return slices.Sorted(slices.Values(ts))[(len(ts)*p+99)/100-1]
}

func (ts times) spread() string { return millis(slices.Min(ts)) + " to " + millis(slices.Max(ts)) }

func millis(d time.Duration) string {
	if d < 100*time.Millisecond {
		return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
	}
	return fmt.Sprintf("%.0f ms", d.Seconds()*1000)
}
