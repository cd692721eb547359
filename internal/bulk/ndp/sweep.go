package ndp

// Sweep removes the table and the groups that a dead daemon has left.
func Sweep(port uint16) error {
	r := New(Options{Port: port, Report: func(_, _ error) {}})
	if err := r.findLeftovers(); err != nil {
		return err
	}
	return r.Remove()
}
