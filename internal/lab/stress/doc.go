// Package stress tests vipd on a machine with no CPU to spare. It is a package
// apart, behind the build tag tools, because it upsets tests that run beside it.
package stress
