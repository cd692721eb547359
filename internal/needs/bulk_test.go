package needs

import (
	"testing"

	"github.com/google/nftables"

	"vipd/internal/lab"
)

func TestTheProbesForBulkChangeNothing(t *testing.T) {
	h := lab.Single(t)
	before, _ := h.Netlink().LinkList()
	_ = h.Do(func() error {
		if lacksBridge() || lacksNetdevExpression("dup") {
			t.Error("the lab's kernel has bridges and dup")
		}
		if !lacksNetdevExpression("nosuch") {
			t.Error("an expression that does not exist was found")
		}
		return nil
	})
	if after, _ := h.Netlink().LinkList(); len(after) != len(before) {
		t.Errorf("a probe left a link: %v", after)
	}
	h.Nftables(func(c *nftables.Conn) {
		if tables, err := c.ListTables(); len(tables) > 0 || err != nil {
			t.Errorf("a probe left the tables %v: %v", tables, err)
		}
	})
}
