package packaging

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// standInMake prints its target, its scheduling policy and its packages, and fails if the target is $FAIL.
// The first target of each lane waits for the other's, so it passes only if both run at once.
const standInMake = `#!/bin/sh
touch "$DIR/$1"
case $1 in
test-compat) other=build-bgp ;;
build-bgp) other=test-compat ;;
*) other=$1 ;;
esac
timeout 60 sh -c 'until [ -e "$0" ]; do sleep 0.02; done' "$DIR/$other" || exit
echo "made $1 $(chrt --pid $$ | grep -o 'SCHED_[A-Z]*')"
for package in $PKG; do echo "guest for $package."; done
[ "$1" != "$FAIL" ]
`

func runCI(t *testing.T, failing string) (string, error) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "make"), []byte(standInMake), 0o755); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command("../.ci/targets")
	cmd.Env = append(os.Environ(), "PATH="+dir+":"+os.Getenv("PATH"), "DIR="+dir, "FAIL="+failing, "PKG=")
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func TestCIMakesEveryCheckOnceAndOnlyComputesInIdleTime(t *testing.T) {
	out, err := runCI(t, "")
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	checks := regexp.MustCompile(`(?m)^(lint|test[a-z-]*):`).FindAllStringSubmatch(
		readText(t, "../Makefile")+readText(t, "packaging.mk")+readText(t, "../internal/lab/lab.mk"), -1)
	if len(checks) == 0 {
		t.Fatal("the Makefile has no checks")
	}
	for _, check := range checks {
		target := check[1]
		onlyComputes := slices.Contains([]string{"lint", "test-undone", "test-package"}, target)
		times := 1
		if target == "test-vm" {
			times = 2 // each lane has some of the packages
		}
		if strings.Count(out, "made "+target+" ") != times || strings.Contains(out, "made "+target+" SCHED_IDLE") != onlyComputes {
			t.Errorf("%s should be made %d times, and in idle time only if it only computes:\n%s", target, times, out)
		}
	}
	packages, err := exec.Command("go", "list", "-e", "-tags", "vm", "vipd/...").Output()
	if err != nil {
		t.Fatal(err)
	}
	for name := range strings.FieldsSeq(string(packages)) {
		if n := strings.Count(out, "guest for "+name+".\n"); n != 1 {
			t.Errorf("%s is in %d lanes", name, n)
		}
	}
}

func TestCIFailsWithATargetOfAnyLane(t *testing.T) {
	for _, target := range []string{"test", "test-vm", "build-kube", "build-bgp", "lint", "test-bgp", "test-kube"} {
		if out, err := runCI(t, target); err == nil || !strings.Contains(out, "== make "+target+" FAILED") {
			t.Errorf("when %s fails, the run ends with %v and prints:\n%s", target, err, out)
		}
	}
}

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
