// Package large runs real daemons on hosts that have many routes, links and connections of
// other programs, and on links whose kernel is slow to report them.
package large
