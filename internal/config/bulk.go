package config

// checkBulk refuses the keys that need an address to be on a link.
func (r *reader) checkBulk(g Group, f fields) {
	const group, hint = "a group with bulk: true", "delete it, or move it to a group without bulk"
	if g.Mode == Host {
		r.fail(f.get("bulk"), "delete it, or choose another mode", "a group in mode host holds no address")
		return
	}
	if g.Egress {
		r.fail(f.get("egress"), hint, "%s puts no address on a link, so none can be the source of outgoing traffic", group)
	}
	for _, key := range []string{"routes", "rules"} {
		if len(f.get(key).entries()) > 0 {
			r.fail(f.get(key), hint, "%s cannot have %s, since Linux would not drop them with its addresses", group, key)
		}
	}
	for _, a := range g.Addresses {
		switch {
		case !a.MAC.IsZero():
			r.fail(f.get("bulk"), "delete bulk or mac", "%s has a virtual MAC, which %s cannot have", a.Addr, group)
		case a.Addr.Is6() && a.Addr.IsLinkLocalUnicast():
			r.fail(f.get("bulk"), "move the address to a group without bulk", "%s is a link-local address, which %s cannot have", a.Addr, group)
		default:
			continue
		}
		return
	}
}
