package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// report writes what the shell itself started with, using only its built-in commands.
const report = `{ read -r s </proc/$$/stat; set -- $s; echo "nice: ${19}"; read -r s </proc/$$/oom_score_adj; echo "oom: $s"
while read -r s; do echo "$s"; done </proc/$$/status; while read -r s; do echo "$s"; done </proc/$$/limits; echo end; } >"$0"`

var commands = []string{"check", "hook", "notify"}

// launch starts a daemon from a thread that prepare has changed, and returns once it has run each kind of command.
// Unlike the lab's own start, it leaves the daemon every right that the test has.
func launch(t *testing.T, prepare func() error) (h *lab.Host, pid int) {
	h = lab.Single(t)
	command := func(name string) string { return fmt.Sprintf("[sh, -c, %q, %s]", report, filepath.Join(h.Dir, name)) }
	h.Configure(lab.Config{Body: fmt.Sprintf("notify: [{exec: %s}]\n%s    checks: {exec: %s, interval: 1h, rise: 1}\n    on_acquire: [%s]\n",
		command("notify"), lab.Group("web", h.Lab().Addr(10)), command("check"), command("hook"))})
	pid = h.LaunchAfterAllowingPriority(prepare).PID()
	for _, name := range commands {
		lab.Eventually(t, "the "+name+" to run", func() bool { return strings.HasSuffix(read(filepath.Join(h.Dir, name)), "end\n") })
	}
	return h, pid
}

func read(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

// field returns the words that follow name on its line.
func field(text, name string) string {
	_, rest, _ := strings.Cut("\n"+text, "\n"+name)
	rest, _, _ = strings.Cut(rest, "\n")
	return strings.Join(strings.Fields(rest), " ")
}

func kibibytes(pid int, name string) int {
	n, _ := strconv.Atoi(strings.TrimSuffix(field(read(fmt.Sprintf("/proc/%d/status", pid)), name), " kB"))
	return n
}

func ownNice() int {
	n, _ := unix.Getpriority(unix.PRIO_PROCESS, 0)
	return 20 - n
}

// mayRaise asks the kernel. In a user namespace, root's capabilities do not count.
func mayRaise() bool {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		result <- unix.Setpriority(unix.PRIO_PROCESS, 0, -10)
	}()
	return <-result == nil
}

// mayLock asks the kernel for a lock that passes the limit, on pages that are never used.
func mayLock(t *testing.T) bool {
	pages, err := unix.Mmap(-1, 0, 1<<36, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Munmap(pages) }()
	const onFault = 1
	_, _, errno := unix.Syscall(unix.SYS_MLOCK2, uintptr(unsafe.Pointer(&pages[0])), uintptr(len(pages)), onFault)
	return errno == 0
}

// wantNice waits, since the thread that has started a command takes a moment to end.
func wantNice(t *testing.T, pid, nice int) {
	lab.Eventually(t, fmt.Sprint("every thread to have nice ", nice), func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid))
		for _, path := range threads {
			if stat := strings.Fields(read(path)); len(stat) < 19 || stat[18] != strconv.Itoa(nice) {
				return false
			}
		}
		return len(threads) > 1
	})
}

func wantInCommands(t *testing.T, h *lab.Host, want map[string]string) {
	t.Helper()
	for _, name := range commands {
		for key, value := range want {
			if got := field(read(filepath.Join(h.Dir, name)), key); got != value {
				t.Errorf("the %s has %s %q, want %q", name, key, got, value)
			}
		}
	}
}

func TestTheDaemonIsFavouredAndItsCommandsAreNot(t *testing.T) {
	t.Parallel()
	h, pid := launch(t, func() error { return unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) })
	nice := ownNice()
	if nice == 0 && mayRaise() {
		nice = -10
	}
	wantNice(t, pid, nice)
	if locked := kibibytes(pid, "VmLck:") > 0; locked != mayLock(t) {
		t.Errorf("memory is locked: %v", locked)
	}
	capabilities, _ := strconv.ParseUint(field(read("/proc/thread-self/status"), "CapBnd:"), 16, 64)
	wantInCommands(t, h, map[string]string{
		"nice:": strconv.Itoa(ownNice()), "VmLck:": "0 kB", "CapPrm:": fmt.Sprintf("%016x", capabilities&^(1<<unix.CAP_IPC_LOCK|1<<unix.CAP_SETPCAP)),
		"Max locked memory": field(read("/proc/self/limits"), "Max locked memory"),
	})
}

func TestTheOperatorsPriorityStays(t *testing.T) {
	t.Parallel()
	h, pid := launch(t, func() error { return unix.Setpriority(unix.PRIO_PROCESS, 0, min(ownNice()+3, 19)) })
	wantNice(t, pid, min(ownNice()+3, 19))
	wantInCommands(t, h, map[string]string{"nice:": strconv.Itoa(min(ownNice()+3, 19))})
}

func TestWithoutTheRightsItServesWithNoWarning(t *testing.T) {
	t.Parallel()
	h, pid := launch(t, func() error {
		return errors.Join(unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SYS_NICE, 0, 0, 0), unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_IPC_LOCK, 0, 0, 0))
	})
	limit := field(read("/proc/self/limits"), "Max locked memory")
	if locked := kibibytes(pid, "VmLck:") > 0; locked != strings.HasPrefix(limit, "unlimited") {
		t.Errorf("memory is locked: %v, with a limit of %s", locked, limit)
	}
	wantInCommands(t, h, map[string]string{"nice:": strconv.Itoa(ownNice()), "Max locked memory": limit})
	if lines := h.LogLines("level=WARN"); len(lines) > 0 {
		t.Errorf("warnings: %q", lines)
	}
}

func TestMemoryIsGivenBackAfterAPeak(t *testing.T) {
	t.Parallel()
	h, pid := launch(t, func() error { return nil })
	const slack = 10 << 10
	before := kibibytes(pid, "VmRSS:")
	h.WriteConfig("junk: [" + strings.Repeat("a, ", 150_000) + "]\n")
	if got := h.Vipd("reload"); got.Code != 1 {
		t.Fatalf("the reload gave %v", got)
	}
	if peak := kibibytes(pid, "VmHWM:"); peak < before+2*slack {
		t.Fatalf("no peak: from %d to %d KiB", before, peak)
	}
	lab.Eventually(t, "the memory to be given back", func() bool { return kibibytes(pid, "VmRSS:") < before+slack })
}
