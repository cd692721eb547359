// Package promtool has Prometheus's own checker judge the metrics, the alert rules
// and the dashboard's queries. Its tests have the build tag tools.
package promtool
