// Package compat tests this tree against the releases in releases.txt. Its own
// tests run both binaries in one cluster, and those of api compare the exported
// Go names. They have the build tag compat; make test-compat runs them.
package compat

import (
	"os"
	"path/filepath"
	"testing"
)

// envReleases names the folder in which test.sh has built the releases.
const envReleases = "VIPD_RELEASES"

// Release is a released commit, unpacked and built.
type Release struct {
	Source string // the module's folder
	Binary string
	// Version is the short hash of the commit, which the binary gives as its version.
	Version string
}

// EachRelease runs test as a subtest for each release.
func EachRelease(t *testing.T, test func(*testing.T, Release)) {
	t.Helper()
	dir := os.Getenv(envReleases)
	if dir == "" {
		t.Fatalf("%s is not set. Run make test-compat, which builds the releases.", envReleases)
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	if len(entries) == 0 {
		t.Fatal("releases.txt lists no release")
	}
	for _, entry := range entries {
		source := filepath.Join(dir, entry.Name())
		release := Release{Source: source, Binary: filepath.Join(source, "bin", "vipd"), Version: entry.Name()}
		t.Run(release.Version, func(t *testing.T) { test(t, release) })
	}
}
