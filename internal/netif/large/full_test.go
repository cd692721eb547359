//go:build tools

package large

import "testing"

func TestTwoHundredThousandRoutes(t *testing.T) { othersRoutes(t, 200_000) }

func TestTwoThousandVeths(t *testing.T) { othersLinks(t, 1000) }

// All namespaces share the kernel's table of connections, so the two labs fill it together.
func TestTwoHundredThousandConnections(t *testing.T) { othersConnections(t, 100_000) }
