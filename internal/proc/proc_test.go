package proc

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) {
	// Orphans fall to the tests, as they do to a container's first process.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

func shell(line string) []string { return []string{"sh", "-c", line} }

// awaitLine waits for a whole line in a file.
func awaitLine(t *testing.T, path string) string {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		data, _ := os.ReadFile(path)
		if line, whole := strings.CutSuffix(string(data), "\n"); whole {
			return line
		}
	}
	t.Fatalf("nothing was written to %s", path)
	return ""
}

func assertGone(t *testing.T, pids string) {
	t.Helper()
	for field := range strings.FieldsSeq(pids) {
		if stat, err := os.ReadFile("/proc/" + field + "/stat"); err == nil {
			t.Errorf("a process or zombie remains: %s", stat)
		}
	}
}

func TestErrors(t *testing.T) {
	t.Setenv("NOTIFY_SOCKET", "/nowhere")
	for want, argv := range map[string][]string{
		"exit status 3: one two":                         shell("echo one; echo two >&2; exit 3"),
		"exit status 1: [31mred":                         shell(`printf '\033[31mred\0\377'; exit 1`),
		"exit status 1: unset $(id)":                     shell(`echo "${NOTIFY_SOCKET-unset} $EXTRA"; exit 1`),
		"signal: killed":                                 shell("kill -9 $$"),
		"cannot run /no/such: no such file or directory": {"/no/such"},
		"cannot run /dev/null: permission denied":        {"/dev/null"},
		"the command is empty":                           nil,
	} {
		err := Command{Argv: argv, Env: []string{"EXTRA=$(id)"}}.Run(t.Context())
		if err == nil || err.Error() != want {
			t.Errorf("%q: got %v, want %s", argv, err, want)
		}
	}
}

func TestOnlyTheEndOfLongOutputIsKept(t *testing.T) {
	err := Command{Argv: shell("yes | head -c 5000000; echo the cause; exit 1")}.Run(t.Context())
	if err == nil || len(err.Error()) > 200 || !strings.HasSuffix(err.Error(), "the cause") {
		t.Fatalf("got %v", err)
	}
}

func TestAHungCommandEndsWithItsChildren(t *testing.T) {
	for _, grace := range []time.Duration{0, 50 * time.Millisecond} {
		file := filepath.Join(t.TempDir(), "pids")
		ctx, cancel := context.WithCancelCause(t.Context())
		done := make(chan error, 1)
		go func() {
			done <- Command{Argv: shell(`trap '' TERM; sleep 100 & echo $$ $! >` + file + `; wait`), Grace: grace, Linger: t.Context()}.Run(ctx)
		}()
		pids := awaitLine(t, file)
		late := errors.New("late")
		cancel(late)
		if err := <-done; !errors.Is(err, late) {
			t.Errorf("got %v, want the context's cause", err)
		}
		assertGone(t, pids)
	}
}

func TestGraceLetsACommandCleanUp(t *testing.T) {
	file := filepath.Join(t.TempDir(), "ready")
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() {
		done <- Command{Argv: shell(`trap 'echo cleaned; exit' TERM; sleep 100 & echo >` + file + `; wait`), Grace: time.Minute}.Run(ctx)
	}()
	awaitLine(t, file)
	cancel()
	if err := <-done; err == nil || !strings.Contains(err.Error(), "cleaned") {
		t.Fatalf("got %v", err)
	}
}

func TestChildrenEndWithACommandThatSucceeds(t *testing.T) {
	file := filepath.Join(t.TempDir(), "pids")
	if err := (Command{Argv: shell("sleep 100 & echo $! >" + file)}).Run(t.Context()); err != nil {
		t.Fatal(err)
	}
	assertGone(t, awaitLine(t, file))
}

func TestALingeringChildCanStillWrite(t *testing.T) {
	t.Chdir(t.TempDir())
	line := `(for i in $(seq 2000); do [ -e go ] && break; sleep 0.01; done
		yes | head -c 1000000 && echo alive >result) & echo $! >pid`
	if err := (Command{Argv: shell(line), Linger: t.Context()}).Run(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile("go", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	awaitLine(t, "result")
	pid, _ := strconv.Atoi(awaitLine(t, "pid"))
	if _, err := unix.Wait4(pid, nil, 0, nil); err != nil && !errors.Is(err, unix.EINTR) {
		t.Fatal(err)
	}
}

func TestLineCutsBetweenCharacters(t *testing.T) {
	if got := Line(strings.Repeat("é", 50), 10); got != "ééé..." || !utf8.ValidString(got) {
		t.Fatalf("got %q", got)
	}
}
