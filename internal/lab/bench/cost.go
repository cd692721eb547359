package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

// cost is what a daemon uses on the average host.
type cost struct {
	cpu     float64 // percent of a core
	memory  float64 // resident MiB, at the end
	packets float64 // sent each second
}

func (s *site) measure(hosts lab.Hosts, period time.Duration) cost {
	read := s.meter(hosts)
	time.Sleep(period)
	return read()
}

// meter starts to measure, and returns a function that gives the cost since then.
func (s *site) meter(hosts lab.Hosts) func() cost {
	var pids []int
	for _, h := range hosts {
		pids = append(pids, s.pids(h)...)
	}
	sent := func() (packets uint64) {
		for _, h := range hosts {
			packets += h.Link(0).Device().Attrs().Statistics.TxPackets
		}
		return packets
	}
	start, cpu, packets := time.Now(), cpuTime(s.t, pids), sent()
	return func() cost {
		hostSeconds := time.Since(start).Seconds() * float64(len(hosts))
		return cost{
			cpu:     100 * (cpuTime(s.t, pids) - cpu).Seconds() / hostSeconds,
			packets: float64(sent()-packets) / hostSeconds,
			memory:  residentMiB(s.t, pids) / float64(len(hosts)),
		}
	}
}

// cpuTime reads the processes' CPU clocks, which unlike /proc count nanoseconds.
func cpuTime(t lab.T, pids []int) (total time.Duration) {
	for _, pid := range pids {
		const schedulerClock = 2 // the id is made as clock_getcpuclockid(3) does
		var used unix.Timespec
		if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &used); err != nil {
			t.Fatalf("read the CPU time of process %d: %v", pid, err)
		}
		total += time.Duration(used.Nano())
	}
	return total
}

// userTime is the part of a process's CPU time that is not the kernel's, to 10 ms.
func userTime(t lab.T, pid int) time.Duration {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat))
	if len(fields) < 14 {
		t.Fatalf("read the user time of process %d: %v", pid, err)
	}
	ticks, _ := strconv.Atoi(fields[13])
	return time.Duration(ticks) * 10 * time.Millisecond
}

func residentMiB(t lab.T, pids []int) (total float64) {
	for _, pid := range pids {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, rest, _ := strings.Cut(string(status), "VmRSS:")
		var kib float64
		if _, err := fmt.Sscan(rest, &kib); err != nil {
			t.Fatalf("read the memory of process %d: %v", pid, err)
		}
		total += kib / 1024
	}
	return total
}
