//go:build compat

package api

import (
	"go/types"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"

	"vipd/internal/lab/compat"
)

const module = "vipd"

func TestExportedNamesOfEachReleaseKeepWorking(t *testing.T) {
	current := loadPublic(t, "../../../..")
	compat.EachRelease(t, func(t *testing.T, release compat.Release) {
		released := loadPublic(t, release.Source)
		t.Logf("comparing %d names in %v", len(exportedObjects(released)), released)
		for _, change := range incompatibleChanges(released, current) {
			t.Error(change)
		}
	})
}

// loadPublic returns the packages in dir that another module can import.
func loadPublic(t *testing.T, dir string) (public []*types.Package) {
	t.Helper()
	loaded, err := packages.Load(&packages.Config{
		Dir:  dir,
		Mode: packages.NeedName | packages.NeedFiles | packages.NeedTypes,
		// As in a build of vipd, whose compiled packages are then used again.
		Env:        append(os.Environ(), "CGO_ENABLED=0"),
		BuildFlags: []string{"-trimpath"},
	}, "./...")
	if err != nil {
		t.Fatal(err)
	}
	for _, pkg := range loaded {
		if len(pkg.Errors) > 0 {
			t.Fatalf("%s in %s: %v", pkg, dir, pkg.Errors)
		}
		internal := slices.Contains(strings.Split(pkg.PkgPath, "/"), "internal")
		onlyTests := len(pkg.GoFiles) == 0
		if !internal && !onlyTests && pkg.Name != "main" {
			public = append(public, pkg.Types)
		}
	}
	if len(public) == 0 {
		t.Fatalf("found no public package in %s", dir)
	}
	return public
}

// incompatibleChanges lists what would break a program that uses the old packages.
func incompatibleChanges(old, current []*types.Package) (changes []string) {
	for _, pkg := range old {
		same := func(other *types.Package) bool { return other.Path() == pkg.Path() && other.Name() == pkg.Name() }
		if !slices.ContainsFunc(current, same) {
			changes = append(changes, "package "+pkg.Path()+": removed")
		}
	}
	for _, change := range apidiff.Changes(flatten(module, old), flatten(module, current)).Changes {
		if !change.Compatible {
			changes = append(changes, strings.ReplaceAll(change.Message, exportedPrefix, ""))
		}
	}
	return changes
}
