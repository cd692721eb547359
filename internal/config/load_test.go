package config

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inFolder moves the test to a new folder with the files in it.
func inFolder(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range files {
		must(t, os.MkdirAll(filepath.Dir(name), 0o700))
		must(t, os.WriteFile(name, []byte(text), 0o600))
	}
}

func TestDropInsAndKeyFile(t *testing.T) {
	inFolder(t, map[string]string{
		"etc/v.yaml":      "cluster: {key_file: key}\nnode: {role: [a, b], labels: {x: 1, y: 1}}\ngroups: {}\n",
		"etc/key":         "# current\r\n" + testKey + "\r\n" + NewKey().Base64(),
		"etc/v.d/20.yaml": "node: {name: late}\n",
		"etc/v.d/10.yaml": "node: {name: early, role: c, labels: {y: 2}}\n",
		"etc/v.d/30.yaml": "# turned off\n",
		"etc/v.d/40.yml":  "node: {name: unread}\n",
	})
	cfg, err := LoadSecure("etc/v.yaml")
	must(t, err)
	same(t, Node{Name: "late", Roles: []string{"c"}, Labels: map[string]string{"x": "1", "y": "2"}}, cfg.Node)
	same(t, 2, len(cfg.Cluster.Keys))
	same(t, testKey, cfg.Cluster.Keys[0].Base64())
	same(t, []string{"etc/v.d/40.yml: is not read, because a drop-in's name must end in .yaml"}, cfg.Warnings)

	must(t, os.WriteFile("etc/v.d/30.yaml", nil, 0o600))
	_, err = Load("etc/v.yaml")
	wantError(t, err, "etc/v.d/30.yaml:1: the file is empty")
	if _, err = Load("none.yaml"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
}

func TestPermissions(t *testing.T) {
	for _, name := range []string{"v.yaml", "v.d", "v.d/a.yaml", "key"} {
		inFolder(t, map[string]string{"v.yaml": "cluster: {key_file: key}\n", "v.d/a.yaml": "groups: {}\n", "key": testKey})
		must(t, os.Chmod("key", 0o644))
		cfg, err := LoadSecure("v.yaml")
		must(t, err)
		same(t, []string{"key: others can read the cluster's key (mode 0644); run chmod 600 on it"}, cfg.Warnings)

		must(t, os.Chmod(name, 0o702))
		_, err = LoadSecure("v.yaml")
		wantError(t, err, name+": others can write")
		_, err = Load("v.yaml")
		must(t, err)
	}
}

func TestEveryCutWithinALineIsRefused(t *testing.T) {
	whole := strings.Replace(fixture(t, "sample.yaml"), "[192.0.2.10]", "192.0.2.10", 1)
	old := mustParse(t, whole)
	for n := 1; n < len(whole)-1; n++ {
		if cut, err := Parse("f.yaml", []byte(whole[:n])); err == nil && whole[n-1] != '\n' {
			wantError(t, CheckCutOff(old, cut), "looks cut off")
		}
	}
	must(t, CheckCutOff(old, mustParse(t, strings.TrimSpace(whole))))
}
