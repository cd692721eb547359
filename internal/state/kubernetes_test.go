package state

import (
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"vipd/internal/kube"
)

// factsOfFormat1 must open in every later release.
const factsOfFormat1 = `{"format":1,"node":{"name":"w1","labels":{"site":"tor1"}},` +
	`"services":[{"name":"default/web","addresses":["192.0.2.100"],"local":true,"ready":true}]}` + "\n"

func TestFactsAreStoredInFormat1(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	if none, err := LoadFacts(dir); err != nil || !reflect.DeepEqual(none, kube.Facts{}) {
		t.Fatalf("with no file: %+v, %v", none, err)
	}
	want := kube.Facts{
		Node:     kube.Node{Name: "w1", Labels: map[string]string{"site": "tor1"}},
		Services: []kube.Service{{Name: "default/web", Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.100")}, Local: true, Ready: true}},
	}
	if err := SaveFacts(dir, want); err != nil {
		t.Fatal(err)
	}
	if data, err := os.ReadFile(filepath.Join(dir, factsName)); string(data) != factsOfFormat1 {
		t.Errorf("the file has %s, %v", data, err)
	}
	if got, err := LoadFacts(dir); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestFactsThatCannotBeReadAreNotUsed(t *testing.T) {
	for _, text := range []string{"", factsOfFormat1[:60], strings.Replace(factsOfFormat1, "1", "2", 1), strings.Replace(factsOfFormat1, "192", "x", 1)} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, factsName), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := LoadFacts(dir); err == nil || !strings.Contains(err.Error(), factsName) || got.Node.Name != "" {
			t.Errorf("%q gives %+v, %v", text, got, err)
		}
	}
}
