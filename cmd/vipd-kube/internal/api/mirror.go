package api

import (
	"context"
	"maps"
	"math"
	"reflect"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
)

// rewatch is quicker than client-go's own, which waits up to a minute after an outage.
var rewatch = wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 1, Steps: math.MaxInt32, Cap: 2 * time.Second}

// mirror keeps a small digest of each watched object. Unlike an informer's store, it says
// which version of the whole collection a listing is from. A leader must know that.
type mirror[Object metav1.Object, Digest any] struct {
	digest  func(Object) (d Digest, keep bool)
	changed func()
	// matters, if it is set, picks the digests whose changes are news.
	matters func(Digest) bool

	mu      sync.Mutex
	items   map[cache.ObjectName]Digest
	version string
}

func newMirror[Object metav1.Object, Digest any](changed func(), digest func(Object) (Digest, bool)) *mirror[Object, Digest] {
	return &mirror[Object, Digest]{digest: digest, changed: changed, items: map[cache.ObjectName]Digest{}}
}

func (m *mirror[Object, Digest]) run(ctx context.Context, source cache.ListerWatcher) {
	var kind Object
	cache.NewReflectorWithOptions(source, kind, m, cache.ReflectorOptions{Backoff: new(rewatch)}).RunWithContext(ctx)
}

// list returns the digests in no order. version is empty until the first listing has come.
func (m *mirror[Object, Digest]) list() (items []Digest, version string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.items)), m.version
}

func (m *mirror[Object, Digest]) find(name cache.ObjectName) Digest {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.items[name]
}

// The rest is cache.ReflectorStore.

func (m *mirror[Object, Digest]) Add(obj any) error { return m.Update(obj) }
func (m *mirror[Object, Digest]) Resync() error     { return nil }

func (m *mirror[Object, Digest]) Update(obj any) error {
	d, keep := m.digest(obj.(Object))
	m.set(obj.(Object), d, keep)
	return nil
}

func (m *mirror[Object, Digest]) Delete(obj any) error {
	var none Digest
	m.set(obj.(Object), none, false)
	return nil
}

func (m *mirror[Object, Digest]) set(obj Object, d Digest, keep bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	name := cache.MetaObjectToName(obj)
	old, had := m.items[name]
	if m.version = obj.GetResourceVersion(); keep {
		m.items[name] = d
	} else {
		delete(m.items, name)
	}
	differs := had != keep || keep && !reflect.DeepEqual(old, d)
	if differs && (m.matters == nil || m.matters(old) || m.matters(d)) {
		m.changed()
	}
}

func (m *mirror[Object, Digest]) Replace(all []any, version string) error {
	items := map[cache.ObjectName]Digest{}
	for _, obj := range all {
		if d, keep := m.digest(obj.(Object)); keep {
			items[cache.MetaObjectToName(obj.(Object))] = d
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.items, m.version = items, version
	m.changed()
	return nil
}
