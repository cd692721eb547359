//go:build lockstep

package sim

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"vipd/election"
	old "vipd/election/sim/_old"
)

// as reads a value of one election as the other's. Its types must be listed in init.
func as[To, From any](v From) To { return *(*To)(unsafe.Pointer(&v)) }

func init() {
	mustMatch(reflect.TypeFor[old.Start](), reflect.TypeFor[election.Start]())
	mustMatch(reflect.TypeFor[old.Plan](), reflect.TypeFor[election.Plan]())
	mustMatch(reflect.TypeFor[old.View](), reflect.TypeFor[election.View]())
	mustMatch(reflect.TypeFor[old.Memory](), reflect.TypeFor[election.Memory]())
	mustMatch(reflect.TypeFor[old.LinkView](), reflect.TypeFor[election.LinkView]())
	mustMatch(reflect.TypeFor[old.Counts](), reflect.TypeFor[election.Counts]())
	mustMatch(reflect.TypeFor[old.Transfer](), reflect.TypeFor[election.Transfer]())
	mustMatch(reflect.TypeFor[old.Received](), reflect.TypeFor[election.Received]())
	mustMatch(reflect.TypeFor[old.Heard](), reflect.TypeFor[election.Heard]())
	mustMatch(reflect.TypeFor[old.Configured](), reflect.TypeFor[election.Configured]())
	mustMatch(reflect.TypeFor[old.LinksChanged](), reflect.TypeFor[election.LinksChanged]())
	mustMatch(reflect.TypeFor[old.NeighboursListed](), reflect.TypeFor[election.NeighboursListed]())
	mustMatch(reflect.TypeFor[old.PeersListed](), reflect.TypeFor[election.PeersListed]())
	mustMatch(reflect.TypeFor[old.Discovered](), reflect.TypeFor[election.Discovered]())
	mustMatch(reflect.TypeFor[old.Died](), reflect.TypeFor[election.Died]())
	mustMatch(reflect.TypeFor[old.Checked](), reflect.TypeFor[election.Checked]())
	mustMatch(reflect.TypeFor[old.Added](), reflect.TypeFor[election.Added]())
	mustMatch(reflect.TypeFor[old.Refused](), reflect.TypeFor[election.Refused]())
	mustMatch(reflect.TypeFor[old.Removed](), reflect.TypeFor[election.Removed]())
	mustMatch(reflect.TypeFor[old.Missing](), reflect.TypeFor[election.Missing]())
	mustMatch(reflect.TypeFor[old.Renewed](), reflect.TypeFor[election.Renewed]())
	mustMatch(reflect.TypeFor[old.Drain](), reflect.TypeFor[election.Drain]())
	mustMatch(reflect.TypeFor[old.Requested](), reflect.TypeFor[election.Requested]())
}

// mustMatch checks that two types have the same fields in the same places. Only
// those of a Set, which are not exported, may have other names.
func mustMatch(a, b reflect.Type) {
	if a == b {
		return
	}
	differ := func(how string) { panic(fmt.Sprintf("LOCKSTEP: old %v and new %v differ in %s", a, b, how)) }
	if a.Kind() != b.Kind() || a.Size() != b.Size() {
		differ("kind or size")
	}
	switch a.Kind() {
	case reflect.Struct:
		if a.NumField() != b.NumField() {
			differ("the number of fields")
		}
		for i := range a.NumField() {
			x, y := a.Field(i), b.Field(i)
			renamed := x.IsExported() && x.Name != y.Name
			if renamed || x.Offset != y.Offset || x.Tag != y.Tag {
				differ("field " + x.Name)
			}
			mustMatch(x.Type, y.Type)
		}
	case reflect.Slice, reflect.Array, reflect.Pointer:
		mustMatch(a.Elem(), b.Elem())
	case reflect.Map, reflect.Interface:
		differ("a type that cannot be cast")
	}
}

// deepCopy copies v and the slices that its exported fields reach.
func deepCopy[T any](v T) T {
	unshare(reflect.ValueOf(&v).Elem())
	return v
}

func unshare(v reflect.Value) {
	switch {
	case !v.CanSet():
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			unshare(v.Field(i))
		}
	case v.Kind() == reflect.Slice && !v.IsNil():
		v.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
		for i := range v.Len() {
			unshare(v.Index(i))
		}
	}
}

// mustAgree is the slow comparison, which has the last word and says what differs.
func mustAgree[T any](what string, was, is T) {
	if lines := diff(what, reflect.ValueOf(was), reflect.ValueOf(is)); len(lines) > 0 {
		panic(strings.Join(lines[:min(len(lines), 20)], "\n"))
	}
}

// diff lists the differences. A nil slice or map equals an empty one.
func diff(path string, was, is reflect.Value) (lines []string) {
	var same bool
	switch kind := was.Kind(); {
	case was.Type() == reflect.TypeFor[election.Set]():
		same = slices.Equal(was.Interface().(election.Set), is.Interface().(election.Set))
	case kind == reflect.Map:
		same = maps.Equal(was.Interface().(map[string]string), is.Interface().(map[string]string))
	case kind == reflect.Pointer && !was.IsNil() && !is.IsNil():
		if was.Equal(is) {
			return nil
		}
		return diff(path, was.Elem(), is.Elem())
	case kind == reflect.Slice && was.Len() != is.Len():
	case kind == reflect.Slice:
		for i := range was.Len() {
			lines = append(lines, diff(fmt.Sprintf("%s[%d]", path, i), was.Index(i), is.Index(i))...)
		}
		return lines
	case kind == reflect.Struct && was.Type().PkgPath() != reflect.TypeFor[netip.Addr]().PkgPath():
		for i := range was.NumField() {
			lines = append(lines, diff(path+"."+was.Type().Field(i).Name, was.Field(i), is.Field(i))...)
		}
		return lines
	default:
		same = was.Equal(is)
	}
	if same {
		return nil
	}
	return []string{fmt.Sprintf("%s differs:\n  old %+v\n  new %+v", path, was, is)}
}

// equality is the quick comparison. It remembers the last two records that it
// found equal, since a host shows the same ones step after step.
type equality struct{ was, is *election.Record }

func (q *equality) samePlan(a, b *election.Plan) bool {
	if len(a.Send) != len(b.Send) {
		return false
	}
	for i := range a.Send {
		if x, y := &a.Send[i], &b.Send[i]; x.To != y.To || !q.sameMessage(&x.Message, &y.Message) {
			return false
		}
	}
	return slices.Equal(a.Frames, b.Frames) &&
		slices.Equal(a.Remove, b.Remove) && slices.Equal(a.Add, b.Add) && slices.Equal(a.Renew, b.Renew) &&
		slices.Equal(a.ListNeighbours, b.ListNeighbours) && slices.EqualFunc(a.Moves, b.Moves, sameMove) &&
		a.Lease == b.Lease && a.Changed == b.Changed && a.Done == b.Done && a.Sleep == b.Sleep
}

func (q *equality) sameMessage(a, b *election.Message) bool {
	return a.From == b.From && a.Instance == b.Instance && a.Stamp == b.Stamp && a.Echo == b.Echo && a.EchoOf == b.EchoOf &&
		a.Version == b.Version && a.Have == b.Have && a.Ask == b.Ask && q.sameRecord(a.Record, b.Record) &&
		slices.Equal(a.Suspects, b.Suspects) && slices.Equal(a.Vouches, b.Vouches) &&
		slices.EqualFunc(a.Transfers, b.Transfers, sameTransfer)
}

func (q *equality) sameView(a, b *election.View) bool {
	if len(a.Members) != len(b.Members) {
		return false
	}
	for i := range a.Members {
		x, y := &a.Members[i], &b.Members[i]
		same := x.ID == y.ID && x.State == y.State && x.Listed == y.Listed && x.Quiet == y.Quiet && x.OnWire == y.OnWire
		if !same || !q.sameRecord(x.Record, y.Record) {
			return false
		}
	}
	return slices.EqualFunc(a.Groups, b.Groups, sameGroupView) && slices.Equal(a.Intruders, b.Intruders) && a.Unresolved == b.Unresolved
}

func (q *equality) sameRecord(a, b *election.Record) bool {
	if a == nil || b == nil {
		return a == b
	}
	if a == b || *q == (equality{a, b}) {
		return true
	}
	same := a.Name == b.Name && slices.Equal(a.Roles, b.Roles) && maps.Equal(a.Labels, b.Labels) && a.Release == b.Release &&
		a.Phase == b.Phase && a.Drained == b.Drained && a.Lease == b.Lease && a.Failover == b.Failover &&
		slices.EqualFunc(a.Links, b.Links, sameLinkRecord) && slices.EqualFunc(a.Groups, b.Groups, sameGroupRecord) &&
		slices.EqualFunc(a.Claims, b.Claims, sameClaim)
	if same {
		q.was, q.is = a, b
	}
	return same
}

func sameLinkRecord(a, b election.LinkRecord) bool {
	return a.Name == b.Name && slices.Equal(a.MACs, b.MACs) && slices.Equal(a.Addrs, b.Addrs) && a.Company == b.Company
}

func sameGroupRecord(a, b election.GroupRecord) bool {
	return a.Name == b.Name && a.Mode == b.Mode && a.Priority == b.Priority && a.Tier == b.Tier && a.Reason == b.Reason &&
		a.Ripe == b.Ripe && a.Last == b.Last && slices.EqualFunc(a.Offers, b.Offers, sameOffer) && maps.Equal(a.Terms, b.Terms)
}

func sameOffer(a, b election.Offer) bool {
	return slices.Equal(a.Addrs, b.Addrs) && a.Link == b.Link && a.Reason == b.Reason
}

func sameClaim(a, b election.Claim) bool {
	return slices.Equal(a.Addrs, b.Addrs) && a.State == b.State && a.Counter == b.Counter && a.Link == b.Link &&
		a.To == b.To && a.Why == b.Why && a.Blocker == b.Blocker && a.Defended == b.Defended &&
		a.Cause == b.Cause && a.From == b.From && a.Since == b.Since && a.Took == b.Took
}

func sameTransfer(a, b election.Transfer) bool {
	return a.From == b.From && a.To == b.To && slices.Equal(a.Addrs, b.Addrs) && a.Cause == b.Cause
}

func sameMove(a, b election.Move) bool {
	return a.Kind == b.Kind && a.Group == b.Group && slices.Equal(a.Addrs, b.Addrs) &&
		a.From == b.From && a.To == b.To && a.Cause == b.Cause && a.Took == b.Took
}

func sameGroupView(a, b election.GroupView) bool {
	return a.Name == b.Name && a.Mode == b.Mode && slices.Equal(a.Addresses, b.Addresses)
}

func sameLinkView(a, b election.LinkView) bool {
	return a.Index == b.Index && a.Name == b.Name && slices.Equal(a.MACs, b.MACs) && a.Up == b.Up && a.Parent == b.Parent &&
		slices.Equal(a.Addrs, b.Addrs) && slices.Equal(a.Gateways, b.Gateways) && a.Families == b.Families
}

func sameMemory(a, b election.Memory) bool {
	return a.Drained == b.Drained && a.Forced == b.Forced && slices.Equal(a.Last, b.Last)
}

func sameAnswer(a, b answer) bool {
	return slices.EqualFunc(a.Transfers, b.Transfers, sameTransfer) && a.Error == b.Error && a.Busy == b.Busy
}

// No step writes a set or a reason as text or bytes.
func TestLockstepSetsAndReasons(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 8))
	for range 20_000 {
		var addrs []netip.Addr
		for range r.IntN(12) {
			addrs = append(addrs, onSegment(r.IntN(2), vip(r.IntN(20))))
		}
		was, is := old.NewSet(addrs...), election.NewSet(addrs...)
		wasBytes, wasErr := was.MarshalBinary()
		isBytes, isErr := is.MarshalBinary()
		if a, b := fmt.Sprintf("%v %d %x %v", was, was.Len(), wasBytes, wasErr), fmt.Sprintf("%v %d %x %v", is, is.Len(), isBytes, isErr); a != b {
			t.Fatalf("old %s, new %s", a, b)
		}
		if len(wasBytes) > 0 {
			wasBytes[r.IntN(len(wasBytes))] = byte(r.IntN(256))
			wasBytes = wasBytes[:len(wasBytes)-r.IntN(2)]
		}
		wasErr, isErr = was.UnmarshalBinary(wasBytes), is.UnmarshalBinary(wasBytes)
		if a, b := fmt.Sprint(was, wasErr), fmt.Sprint(is, isErr); a != b {
			t.Fatalf("from %x: old %s, new %s", wasBytes, a, b)
		}
	}
	for _, code := range []old.Code{
		"", "later", old.NotSelected, old.NotConfigured, old.NoLinkOnSubnet, old.NoSuchLink, old.LinkDown, old.Connecting,
		old.Disconnected, old.IsDrained, old.IsStopping, old.Unhealthy, old.ChecksPending, old.HeldBack, old.CannotAdd,
		old.OwnAddress, old.OtherProgram, old.Reserved,
	} {
		for _, detail := range []string{"", "detail"} {
			was, is := old.Reason{Code: code, Detail: detail}, election.Reason{Code: election.Code(code), Detail: detail}
			if was.String() != is.String() {
				t.Errorf("old %q, new %q", was, is)
			}
		}
	}
}
