// Package e2e tests the daemon's priority and memory, and what its commands inherit.
package e2e
