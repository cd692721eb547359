package packaging

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"vipd/internal/config"
)

func read(t *testing.T, path string) []byte {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

// editedSample follows the numbered steps at the top of vipd.yaml.
func editedSample(t *testing.T) *config.Config {
	t.Helper()
	text := regexp.MustCompile(`(?m)^( *)#(\S)`).ReplaceAll(read(t, "vipd.yaml"), []byte("$1$2"))
	text = bytes.ReplaceAll(text, []byte("KEY"), []byte(config.NewKey().Base64()))
	cfg, err := config.Parse("vipd.yaml", text)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func TestSampleLoadsOnceEditedAsItSays(t *testing.T) {
	cfg := editedSample(t)
	if len(cfg.Cluster.Peers) != 3 || len(cfg.Groups) != 1 || len(cfg.Groups[0].Checks) != 1 || len(cfg.Warnings) > 0 {
		t.Errorf("peers %v, groups %+v, warnings %q", cfg.Cluster.Peers, cfg.Groups, cfg.Warnings)
	}
}

func TestUneditedSampleIsRefusedWithAdvice(t *testing.T) {
	_, err := config.Parse("vipd.yaml", read(t, "vipd.yaml"))
	if err == nil || !strings.Contains(err.Error(), "vipd keygen") {
		t.Errorf("got %v, want an error that says how to make a key", err)
	}
}

func TestFirewallFilesOpenTheDefaultPort(t *testing.T) {
	port := editedSample(t).Cluster.Port
	for _, protocol := range []string{"tcp", "udp"} {
		for file, want := range map[string]string{
			"firewalld.xml": fmt.Sprintf(`<port protocol="%s" port="%d"/>`, protocol, port),
			"ufw.profile":   fmt.Sprintf("%d/%s", port, protocol),
		} {
			if !bytes.Contains(read(t, file), []byte(want)) {
				t.Errorf("%s lacks %s", file, want)
			}
		}
	}
}
