// Package e2e tests what wakes an idle daemon, with real daemons in the lab.
package e2e
