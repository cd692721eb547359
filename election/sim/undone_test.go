//go:build undone

package sim

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// Each file in testdata/undone takes one fix out of the real code, and names the
// test of the simulator that must then fail. It may have several files, and each
// of those several pairs of lines:
//
//	# One line on the old fault.
//	test TestName/subtest
//	file election/internal/claims/preempt.go
//	- text that occurs exactly once in that file
//	+ what replaces it, which may be nothing
type undoing struct {
	test  string
	edits []textEdit
}

type textEdit struct{ file, old, new string }

const moduleRoot = "../.."

func TestUndone(t *testing.T) {
	files, err := filepath.Glob("testdata/undone/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no fixes to undo: %v", err)
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			output, err := undo(string(text), t.TempDir())
			if err != nil {
				t.Fatalf("%v\n%s", err, output)
			}
			t.Logf("%.600s", output)
		})
	}
}

func TestUndoneRefusesAFileThatShowsNothing(t *testing.T) {
	const quick, file = "test TestAMistypedOptionIsRefused", "\nfile election/sim/doc.go\n"
	const harmless = file + "- has only tests\n+ is only tests\n"
	for want, text := range map[string]string{
		"needs a test":     harmless,
		"has no + line":    quick + file + "- has only tests\n",
		"occurs 0 times":   quick + file + "- no such text\n+\n",
		"occurs 2 times":   quick + file + "- //\n+\n",
		"does not compile": quick + file + "- package sim\n+ package sim; var _ = missing\n",
		"does not exist":   quick + "/missing" + harmless,
		"still passes":     quick + harmless,
	} {
		if _, err := undo(text, t.TempDir()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

// undo returns no error only if the named test fails on the changed code.
func undo(text, dir string) (output []byte, err error) {
	u, err := parseUndoing(text)
	if err != nil {
		return nil, err
	}
	overlay, err := writeOverlay(u.edits, dir)
	if err != nil {
		return nil, err
	}
	binary := filepath.Join(dir, "sim.test")
	// Compiling takes far longer than the test, so it is done without optimizing.
	build := exec.Command("go", "test", "-c", "-vet=off", "-ldflags=-s", "-gcflags=vipd/...=-N -l -dwarf=false", "-overlay", overlay, "-o", binary)
	if output, err = build.CombinedOutput(); err != nil {
		return output, fmt.Errorf("the changed code does not compile: %w", err)
	}
	exactly := "^" + strings.ReplaceAll(regexp.QuoteMeta(u.test), "/", "$/^") + "$"
	output, err = exec.Command(binary, "-test.v", "-test.timeout=5m", "-test.run", exactly).CombinedOutput()
	says := func(s string) bool { return strings.Contains(string(output), s) }
	switch {
	case says("\npanic: "):
		return output, errors.New("the changed code panics or hangs, which does not show that the test sees the fault")
	case says("--- FAIL: " + u.test + " ("):
		return output, nil
	case says("=== RUN   " + u.test + "\n"):
		return output, fmt.Errorf("%s still passes", u.test)
	}
	return output, errors.Join(fmt.Errorf("%s does not exist", u.test), err)
}

func parseUndoing(text string) (u undoing, err error) {
	var file, old string
	for line := range strings.Lines(text) {
		word, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		switch {
		case strings.HasPrefix(line, "#") || strings.TrimSpace(line) == "":
		case old != "" && word == "+":
			u.edits, old = append(u.edits, textEdit{file, old, rest}), ""
		case old != "":
			return u, fmt.Errorf("%q has no + line", old)
		case word == "test" && u.test == "":
			u.test = rest
		case word == "file":
			file = rest
		case word == "-" && file != "" && rest != "":
			old = rest
		default:
			return u, fmt.Errorf("%q is out of place", line)
		}
	}
	if old != "" {
		return u, fmt.Errorf("%q has no + line", old)
	}
	if u.test == "" || len(u.edits) == 0 {
		return u, errors.New("the file needs a test and a change")
	}
	return u, nil
}

// writeOverlay writes the changed files, and returns the argument for go's -overlay.
func writeOverlay(edits []textEdit, dir string) (string, error) {
	replace := map[string]string{}
	for i, e := range edits {
		path, err := filepath.Abs(filepath.Join(moduleRoot, e.file))
		if err != nil {
			return "", err
		}
		latest, changed := replace[path]
		if !changed {
			latest = path
		}
		source, err := os.ReadFile(latest)
		if err != nil {
			return "", err
		}
		if n := strings.Count(string(source), e.old); n != 1 {
			return "", fmt.Errorf("%q occurs %d times in %s, want once", e.old, n, e.file)
		}
		replace[path] = filepath.Join(dir, fmt.Sprintf("%d.go", i))
		if err := os.WriteFile(replace[path], []byte(strings.Replace(string(source), e.old, e.new, 1)), 0o600); err != nil {
			return "", err
		}
	}
	text, err := json.Marshal(map[string]any{"Replace": replace})
	overlay := filepath.Join(dir, "overlay.json")
	return overlay, errors.Join(err, os.WriteFile(overlay, text, 0o600))
}
