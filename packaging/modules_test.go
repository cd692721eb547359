package packaging

import (
	"regexp"
	"testing"
)

// Building or testing vipd must never download or compile client-go.
func TestTheMainModuleNeedsNoKubernetesModule(t *testing.T) {
	kubernetes := regexp.MustCompile(`\S*\bk8s\.io/\S+`)
	if found := kubernetes.FindAllString(readText(t, "../go.mod"), -1); found != nil {
		t.Errorf("go.mod has %v; code that needs them belongs in the module cmd/vipd-kube", found)
	}
}

func TestTheMainModuleHasNoBGPLibrary(t *testing.T) {
	if found := regexp.MustCompile(`\S*bgp\S*`).FindAllString(readText(t, "../go.mod"), -1); found != nil {
		t.Errorf("go.mod has %v; code that needs them belongs in the module cmd/vipd-bgp", found)
	}
}
