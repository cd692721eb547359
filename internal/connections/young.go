package connections

import "vipd/internal/flows"

// mostConnecting is how many handshakes get more than two looks. It bounds the cost of a flood of SYNs.
const mostConnecting = 1024

// young follows the connections that begin between two surveys. It looks each one up a moment
// later, so those that are short cost nothing more.
type young struct {
	news *flows.News
	// begun are from the last read, and connecting were not yet open at those before. The newest come first.
	begun, connecting []flows.Flow
	// gap says that the kernel has not told of all since the last survey.
	gap bool
}

func (y *young) following() bool { return y.news != nil }

func (y *young) stop() {
	if y.news != nil {
		y.news.Close()
	}
	*y = young{}
}

// read takes the kernel's news of the addresses that s covers.
func (y *young) read(s *survey) (err error) {
	if y.news == nil {
		y.news, err = flows.Subscribe()
		return err
	}
	y.begun = nil
	complete := y.news.Read(func(f flows.Flow) {
		if _, keepable := s.keeperOf(f); keepable && isTranslated(f) {
			y.begun = append(y.begun, f)
		}
	})
	y.gap = y.gap || !complete
	return nil
}

// restart comes before a survey. That leaves out those that are still connecting, so they get another look.
func (y *young) restart() {
	y.connecting, y.gap = append(y.begun, y.connecting[:min(len(y.connecting), mostConnecting)]...), false
}

// addTo adds to s those that are open now.
func (y *young) addTo(s *survey) error {
	found, err := flows.Lookup(append(y.begun, y.connecting...))
	y.connecting = nil
	for i, f := range found {
		switch {
		case !isTranslated(f), f.Ended: // it is gone
		case f.CarriesData():
			s.addFlow(f)
		case i < len(y.begun) || len(y.connecting) < mostConnecting:
			y.connecting = append(y.connecting, f)
		}
	}
	return err
}
