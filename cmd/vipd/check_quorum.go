package main

import (
	"fmt"
	"io"
	"strings"

	"vipd/internal/config"
)

// printVoters says who votes, and how many votes a holder needs.
func printVoters(w io.Writer, c config.Cluster) {
	if n := len(c.Voters); n > 0 {
		paragraph(w, "", fmt.Sprintf("Voters: %s. A majority is %d of %d, and the fence is %s.", strings.Join(c.Voters, ", "), n/2+1, n, c.Fence))
	}
}
