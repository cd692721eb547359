package control

// Balancer is the part of Status that is about balanced ports.
type Balancer struct{}
