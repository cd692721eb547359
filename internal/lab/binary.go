package lab

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

const (
	envBinary   = "VIPD_BINARY"
	mainPackage = "vipd/cmd/vipd"
)

// Binary returns the path of the vipd under test: $VIPD_BINARY, or else a
// static build of the source tree, made on first use.
func Binary(t T) string {
	t.Helper()
	path, err := binaryPath()
	if err != nil {
		t.Fatalf("%v", err)
	}
	return path
}

var binaryPath = sync.OnceValues(func() (string, error) {
	if path := os.Getenv(envBinary); path != "" {
		return filepath.Abs(path)
	}
	return compile("vipd", "devel")
})

// NextBinary returns the path of a build of the source tree with another version, for upgrades.
func NextBinary(t T) string {
	t.Helper()
	path, err := nextBinaryPath()
	if err != nil {
		t.Fatalf("%v", err)
	}
	return path
}

var nextBinaryPath = sync.OnceValues(func() (string, error) { return compile("vipd-next", "devel-next") })

func compile(name, version string) (string, error) {
	path := filepath.Join(os.TempDir(), name)
	top, err := moduleRoot()
	if err != nil {
		return "", err
	}
	build := exec.Command(filepath.Join(top, "packaging/compile.sh"), path, version, "-buildvcs=false")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build vipd (or set %s): %w\n%s", envBinary, err, out)
	}
	return path, touchSources()
}

var moduleRoot = sync.OnceValues(func() (string, error) {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	return strings.TrimSpace(string(root)), nil
})

// touchSources lists the module's folders. go test caches a result until
// something that the test opened changes, and it cannot see what go build read.
func touchSources() error {
	top, err := moduleRoot()
	if err != nil {
		return err
	}
	return filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path != top && entry.IsDir() && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		return nil
	})
}

// fetchModules fills the module cache while there is still a network. A failure
// matters only to those who need the binary, and the build reports it to them.
func fetchModules() {
	if os.Getenv(envBinary) == "" {
		_ = exec.Command("go", "list", "-deps", "-buildvcs=false", mainPackage).Run()
	}
}
