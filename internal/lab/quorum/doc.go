// Package quorum tests groups with quorum: true on real daemons. It has only tests.
//
// Besides its own story, each test fails if two hosts ever served an address at the
// same moment, or if a connection delivered a write after its host was fenced.
package quorum
