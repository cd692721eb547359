package e2e

import (
	"bytes"
	"os"
	"testing"

	"vipd/internal/lab"
)

// Nearly all of the binary is in the daemon's memory. Even a stripped one has the names of its functions.
func TestTheBinaryCarriesNoDeadWeight(t *testing.T) {
	t.Parallel()
	binary, err := os.ReadFile(lab.Binary(t))
	if err != nil {
		t.Fatal(err)
	}
	const used = "github.com/spf13/cobra.(*Command).ExecuteC"
	if !bytes.Contains(binary, []byte(used)) {
		t.Fatalf("the binary does not name %s", used)
	}
	for function, why := range map[string]string{
		"github.com/spf13/cobra.(*Command).DebugFlags": "the linker keeps unused methods, as it does once a template can run; look for ReflectMethod with -ldflags=-dumpdep",
		"google.golang.org/protobuf/proto.":            "something imports protobuf, such as Prometheus's client",
	} {
		if bytes.Contains(binary, []byte(function)) {
			t.Errorf("the binary has %s: %s", function, why)
		}
	}
}
