// Package needs finds what a file asks of the kernel and of systemd that this host lacks.
// It asks them, and does not go by version, since distributions backport features and leave
// options out. No question changes anything, though one may make the kernel load a module
// that the file needs. Where the answer is unclear, nothing is reported.
//
// A lack never stops the daemon. What does is in balance.Admit and fence.Admit.
package needs

// Lack is something that this host does not have.
type Lack struct {
	// Breaks is false if vipd still serves as the file says, only less well.
	Breaks       bool
	Problem, Fix string
}
