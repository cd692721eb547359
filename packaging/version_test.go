package packaging

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestVersionFollowsGit(t *testing.T) {
	script, err := os.ReadFile("version.sh")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if err := os.Mkdir(filepath.Join(dir, "packaging"), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, "packaging/version.sh"), script, 0o644); err != nil {
		t.Fatal(err)
	}

	const commit = "git -c user.name=t -c user.email=t@example.invalid commit --quiet --all --allow-empty -m change"
	for _, step := range []struct{ do, want string }{
		{"true", `0\.0\.0`},
		{"git init --quiet; git add .; " + commit, `0\.0\.0\+1\.g[0-9a-f]{7}`},
		{commit + "; git tag nightly", `0\.0\.0\+2\.g[0-9a-f]{7}`},
		{"git tag v1.2.0-rc1", `1\.2\.0~rc1`},
		{commit + "; git tag v1.2.0", `1\.2\.0`},
		{"echo >>packaging/version.sh", `1\.2\.0\+0\.g[0-9a-f]{7}\.dirty`},
		{commit, `1\.2\.0\+1\.g[0-9a-f]{7}`},
	} {
		cmd := exec.Command("sh", "-ec", step.do+"; sh packaging/version.sh")
		cmd.Dir = dir
		cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
		out, err := cmd.CombinedOutput()
		if got := strings.TrimSpace(string(out)); err != nil || !regexp.MustCompile("^"+step.want+"$").MatchString(got) {
			t.Fatalf("after %s: got %q, %v; want %s", step.do, got, err, step.want)
		}
	}
}
