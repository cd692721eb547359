// Package api tests that the exported Go names of each release keep working.
// Its tests have the build tag compat; make test-compat runs them.
package api
