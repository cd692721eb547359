package main

import (
	"io"

	"vipd/internal/control"
)

func showPorts(io.Writer, control.Status) {}
