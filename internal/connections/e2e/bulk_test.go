//go:build tools

package e2e

import (
	"testing"

	"vipd/internal/config"
)

func TestBalancedBulkAddresses(t *testing.T) {
	for name, story := range balanced {
		t.Run(name, func(t *testing.T) { story(newWorld(t, config.EngineNftables).withBulk()) })
	}
}
