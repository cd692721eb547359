package needs

import (
	"errors"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"vipd/internal/nlbatch"
)

// lacksNetdevExpression asks for a rule on the ingress hook of lo, in a transaction that has no
// end, and so is undone. A kernel that has the expression finds that it is incomplete.
func lacksNetdevExpression(name string) bool {
	text := func(kind int, value string) *nl.RtAttr { return nl.NewRtAttr(kind, nl.ZeroTerminated(value)) }
	create := func(kind uint16, attrs ...*nl.RtAttr) nlbatch.Request {
		body := []byte{unix.NFPROTO_NETDEV, unix.NFNETLINK_V0, 0, 0}
		for _, attr := range attrs {
			body = append(body, attr.Serialize()...)
		}
		return nlbatch.Request{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | kind, Flags: unix.NLM_F_CREATE, Body: body}
	}
	const probe = "vipd-probe"
	hook := nl.NewRtAttr(unix.NFTA_CHAIN_HOOK|unix.NLA_F_NESTED, nil)
	hook.AddRtAttr(unix.NFTA_HOOK_HOOKNUM, nl.BEUint32Attr(unix.NF_NETDEV_INGRESS))
	hook.AddRtAttr(unix.NFTA_HOOK_PRIORITY, nl.BEUint32Attr(0))
	hook.AddChild(text(unix.NFTA_HOOK_DEV, "lo"))
	expressions := nl.NewRtAttr(unix.NFTA_RULE_EXPRESSIONS|unix.NLA_F_NESTED, nil)
	expressions.AddRtAttr(unix.NFTA_LIST_ELEM|unix.NLA_F_NESTED, nil).AddChild(text(unix.NFTA_EXPR_NAME, name))
	results, err := nlbatch.Send(unix.NETLINK_NETFILTER, []nlbatch.Request{
		{Type: unix.NFNL_MSG_BATCH_BEGIN, Body: []byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES}},
		create(unix.NFT_MSG_NEWTABLE, text(unix.NFTA_TABLE_NAME, probe)),
		create(unix.NFT_MSG_NEWCHAIN, text(unix.NFTA_CHAIN_TABLE, probe), text(unix.NFTA_CHAIN_NAME, probe), hook),
		create(unix.NFT_MSG_NEWRULE, text(unix.NFTA_RULE_TABLE, probe), text(unix.NFTA_RULE_CHAIN, probe), expressions),
	})
	return errors.Is(err, unix.EPROTONOSUPPORT) || slices.ContainsFunc(results, func(r nlbatch.Result) bool {
		return errors.Is(r.Err, unix.ENOENT) || errors.Is(r.Err, unix.EOPNOTSUPP) || errors.Is(r.Err, unix.EAFNOSUPPORT)
	})
}
