package lab

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
)

// Usage is what a daemon takes from its host.
type Usage struct {
	// MemoryKiB is resident memory, without the pages of the binary.
	MemoryKiB               int
	Goroutines, Descriptors int
}

func (u Usage) String() string {
	return fmt.Sprintf("%d KiB, %d goroutines, %d descriptors", u.MemoryKiB, u.Goroutines, u.Descriptors)
}

// Usage measures vipd, whose metrics.listen must cover that port on loopback. Each
// figure is the least of several, which leaves out work that is under way.
func (h *Host) Usage(metricsPort uint16) Usage {
	h.lab.t.Helper()
	var least Usage
	for i := range 8 {
		dir := fmt.Sprintf("/proc/%d/", h.daemon.PID())
		files, err := os.ReadDir(dir + "fd")
		h.lab.must(err, "list the descriptors of %s", h.daemon)
		status, err := os.ReadFile(dir + "status")
		h.lab.must(err, "read the memory of %s", h.daemon)
		u := Usage{int(h.figure(string(status), "RssAnon:")), int(h.Counter(metricsPort, "go_goroutines")), len(files)}
		if i == 0 {
			least = u
		}
		least = Usage{min(least.MemoryKiB, u.MemoryKiB), min(least.Goroutines, u.Goroutines), min(least.Descriptors, u.Descriptors)}
		time.Sleep(100 * time.Millisecond)
	}
	return least
}

// Counter returns one series of vipd's metrics, named with its labels as they are served.
func (h *Host) Counter(metricsPort uint16, series string) float64 {
	h.lab.t.Helper()
	client := http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true, DialContext: h.DialContext}}
	response, err := client.Get(fmt.Sprintf("http://127.0.0.1:%d/metrics", metricsPort))
	h.lab.must(err, "get the metrics of %s", h)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	h.lab.must(err, "read the metrics of %s", h)
	return h.figure(string(text), series)
}

// figure finds the line whose first word is name, and returns its second.
func (h *Host) figure(text, name string) float64 {
	h.lab.t.Helper()
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == name {
			value, err := strconv.ParseFloat(words[1], 64)
			h.lab.must(err, "read %s on %s", name, h)
			return value
		}
	}
	h.lab.t.Fatalf("%s has no figure %s", h, name)
	return 0
}
