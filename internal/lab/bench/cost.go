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

func init() {
	register(row{
		name: "idle", order: 60, needs: []string{"keepalived"}, run: idleRow,
		about: "CPU and memory of an idle holder, at the same failover time",
	})
}

func idleRow(b *bench) error {
	contenders := []contender{keepalived{advert: 80 * time.Millisecond}, vipd{}}
	samples, err := race(contenders, 1, len(contenders), func(t lab.T, c contender) cost {
		s := newSite(t, c, lab.IPv4, 3, 1)
		holder := s.holder()
		time.Sleep(pick(b, 8*time.Second, time.Second)) // both repeat their announcements at first
		return s.measure(lab.Hosts{holder}, pick(b, 30*time.Second, 4*time.Second))
	})
	if err != nil {
		return err
	}
	theirs, ours := samples["keepalived"][0], samples["vipd"][0]
	b.report(result{
		Measure: "Idle CPU of a holder (advert_int 0.08)",
		Rival:   fmt.Sprintf("%.2f%%", theirs.cpu), Vipd: fmt.Sprintf("%.2f%% (%.1fx)", ours.cpu, ours.cpu/theirs.cpu),
		Target: "at most 4 times", Pass: ours.cpu <= 4*theirs.cpu,
	})
	b.report(result{
		Measure: "Resident memory",
		Rival:   fmt.Sprintf("%.1f MiB", theirs.memory), Vipd: fmt.Sprintf("%.1f MiB", ours.memory),
		Target: "at most 25 MiB", Pass: ours.memory <= 25,
	})
	return nil
}

// cost is what a daemon uses on the average host.
type cost struct {
	cpu     float64 // percent of a core
	memory  float64 // resident MiB, at the end
	packets float64 // sent each second
}

func (s *site) measure(hosts lab.Hosts, period time.Duration) cost {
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
	time.Sleep(period)
	hostSeconds := time.Since(start).Seconds() * float64(len(hosts))
	return cost{
		cpu:     100 * (cpuTime(s.t, pids) - cpu).Seconds() / hostSeconds,
		packets: float64(sent()-packets) / hostSeconds,
		memory:  residentMiB(s.t, pids) / float64(len(hosts)),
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
