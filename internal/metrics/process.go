package metrics

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ticksPerSecond is USER_HZ, the unit of times in /proc.
const ticksPerSecond = 100

// processSeries adds the process_ series, under the names that Prometheus's own client gives them.
// It leaves out what /proc does not tell.
func processSeries(out page) {
	statSeries(out)
	if open, err := openDescriptors(); err == nil {
		out.gauge("process_open_fds", "Number of open file descriptors.")(float64(open))
	}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil {
		out.gauge("process_max_fds", "Maximum number of open file descriptors.")(float64(limit.Cur))
	}
	if unix.Getrlimit(unix.RLIMIT_AS, &limit) == nil {
		out.gauge("process_virtual_memory_max_bytes", "Maximum amount of virtual memory available in bytes.")(float64(limit.Cur))
	}
	// One line has the names, and the next has the values.
	if rows := rowsOf("/proc/self/net/netstat", "IpExt:"); len(rows) == 2 {
		column := func(name string) float64 { return numberAt(rows[1], slices.Index(rows[0], name)) }
		out.counter("process_network_receive_bytes_total", "Bytes received in the process's network namespace.")(column("InOctets"))
		out.counter("process_network_transmit_bytes_total", "Bytes sent in the process's network namespace.")(column("OutOctets"))
	}
}

func statSeries(out page) {
	// The fields' numbers in proc_pid_stat(5).
	const state, utime, stime, starttime, vsize, rss = 3, 14, 15, 22, 23, 24
	stat, err := os.ReadFile("/proc/self/stat")
	if err != nil {
		return
	}
	// The program's name comes before the state, and may have spaces and brackets.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	field := func(n int) float64 { return numberAt(fields, n-state) }
	out.counter("process_cpu_seconds_total", "Total user and system CPU time spent in seconds.")((field(utime) + field(stime)) / ticksPerSecond)
	out.gauge("process_virtual_memory_bytes", "Virtual memory size in bytes.")(field(vsize))
	out.gauge("process_resident_memory_bytes", "Resident memory size in bytes.")(field(rss) * float64(os.Getpagesize()))
	if boot := rowsOf("/proc/stat", "btime "); len(boot) == 1 {
		out.gauge("process_start_time_seconds", "Start time of the process since unix epoch in seconds.")(numberAt(boot[0], 1) + field(starttime)/ticksPerSecond)
	}
}

func openDescriptors() (int, error) {
	const folder = "/proc/self/fd"
	// Since Linux 6.2 the size is the count. That works even with no descriptor left.
	if info, err := os.Stat(folder); err == nil && info.Size() > 0 {
		return int(info.Size()), nil
	}
	entries, err := os.ReadDir(folder)
	return len(entries), err
}

// rowsOf returns the fields of each line that starts with prefix.
func rowsOf(path, prefix string) (rows [][]string) {
	text, _ := os.ReadFile(path) // a file that cannot be read has no rows
	for row := range strings.Lines(string(text)) {
		if strings.HasPrefix(row, prefix) {
			rows = append(rows, strings.Fields(row))
		}
	}
	return rows
}

// numberAt returns 0 for a field that is missing.
func numberAt(fields []string, i int) float64 {
	if i < 0 || i >= len(fields) {
		return 0
	}
	n, _ := strconv.ParseFloat(fields[i], 64)
	return n
}
