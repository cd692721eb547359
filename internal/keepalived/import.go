// Package keepalived turns keepalived.conf into vipd's YAML, and says what did
// not come through unchanged. It runs nothing that it reads.
package keepalived

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"sync"
	"time"

	"vipd/internal/config"
)

// File is a keepalived.conf.
type File struct {
	Name string // as notes show it
	Path string // absolute, for includes and ${_PWD}
	Data []byte
	Host string // the host that it belongs to, if known
}

// Result is an import's output.
type Result struct {
	YAML  []byte
	Notes []Note // most urgent first
}

// Import converts one file, or one for each host, into YAML that is the same for
// every host. Includes, scripts and the names of users and routing tables are read
// from root, which stands for "/". The first notes come with an error too.
func Import(root fs.FS, key config.Key, files ...File) (Result, error) {
	im := &importer{files: &meteredFS{root: root}, scripts: map[string]script{}}
	im.tables, im.accounts = sync.OnceValue(im.readTables), sync.OnceValue(im.readAccounts)
	yaml, err := im.run(key, files)
	notes := im.notes.sorted()
	if err != nil { // the wrong kind of file has a note for every line
		notes = notes[:min(len(notes), 10)]
	}
	return Result{YAML: yaml, Notes: notes}, err
}

// vipd's own limits. Passing them ends an import early.
const (
	maxAddresses = 4096
	maxGroups    = 1024
	maxBackends  = 20000 // about what fits in the largest YAML file
)

type importer struct {
	files *meteredFS
	notes notebook
	work  int
	hosts []string // named in conditions, in order

	scripts  map[string]script
	tables   func() map[string]string
	accounts func() map[string]bool
}

// A site is the settings of one host, or of all once they are merged.
type site struct {
	host    string
	groups  []*group
	peers   []netip.Addr
	refresh time.Duration
	rate    int
	mail    mailing

	multicastAt Place  // the first instance that does not list its peers
	bind        string // the link of its adverts
}

type group struct {
	name      string
	at        Place
	origin    string
	nodes     []string
	addresses []address       // none in mode host
	links     map[string]bool // of the addresses

	priority       int
	priorityAt     Place // zero for the default
	priorities     []hostPriority
	priorityByHost string // a shell line, for hooks that are told the priority
	preempts       bool
	preemptDelay   time.Duration
	checks         []check
	checkedLinks   map[string]bool
	releaseOnFail  bool
	weighted       bool // some check has a weight
	onAcquire      []hook
	onRelease      []hook
	onStandby      []hook
	routes, rules  []string // YAML
	ports          []port
	keeps          bool // its connections
}

type hostPriority struct {
	host     string
	priority int
}

func (im *importer) run(key config.Key, files []File) ([]byte, error) {
	sites, others, err := im.readSites(files)
	if err != nil {
		return nil, err
	}
	s := im.merge(sites, others)
	if len(s.groups) == 0 {
		return nil, errors.New("found no vrrp_instance with a usable virtual address, and no usable virtual_server")
	}
	im.settleMACs(s)
	im.noteCluster(s)
	names := make([]string, len(files))
	for i, f := range files {
		names[i] = f.Name
	}
	yaml := []byte(s.yaml(key, "Imported from "+some(names)+"."))
	if _, err := config.Parse("the result", yaml); err != nil {
		return nil, fmt.Errorf("vipd would refuse the imported settings:\n%w", err)
	}
	return yaml, nil
}

// readSites reads the files once for each host. For a file with conditions,
// others is how a host that none of them names would read it.
func (im *importer) readSites(files []File) (sites []*site, others *site, err error) {
	for _, f := range files {
		if f.Host != "" && !validHost(f.Host) {
			return nil, nil, fmt.Errorf("%q is not a host name", clip(f.Host, 60))
		}
		s, err := im.readSite(f, f.Host)
		if err != nil {
			return nil, nil, err
		}
		sites = append(sites, s)
	}
	if len(files) != 1 || files[0].Host != "" || len(im.hosts) == 0 {
		return sites, nil, nil
	}
	// That reading was for no host in particular, so its notes may be true of none.
	others, sites, im.notes = sites[0], nil, notebook{}
	for i := 0; i < len(im.hosts); i++ { // a reading may find more hosts
		if len(im.hosts) > maxHosts {
			return nil, nil, fmt.Errorf("the conditions name more than %d hosts", maxHosts)
		}
		if !validHost(im.hosts[i]) {
			im.notes.add(ToDo, Place{}, "@"+im.hosts[i], "Not a host name, so its lines are left out. Fix it and import again.")
			continue
		}
		s, err := im.readSite(files[0], im.hosts[i])
		if err != nil {
			return nil, nil, err
		}
		sites = append(sites, s)
	}
	if len(sites) == 0 {
		s, err := im.readSite(files[0], "")
		return []*site{s}, nil, err
	}
	im.notes.add(ToDo, Place{}, "@host conditions",
		"Read for %s, taken as host names. Where `hostname` prints another name, fix the YAML or set node.name.", some(im.hosts))
	return sites, others, nil
}

func (im *importer) readSite(f File, host string) (*site, error) {
	root, err := im.parse(f, host)
	if err != nil {
		return nil, err
	}
	c := &converter{
		importer: im, root: root, site: &site{host: host}, owner: map[netip.Addr]*group{},
		defined: map[[2]string]*node{}, linkRefusal: map[string]string{}, subnets: map[netip.Prefix]*group{},
		vmacs: map[string]vmac{}, macRules: map[*node]macRule{}, vmacPrefix: "vrrp", unnamedVMACs: map[int]int{},
		paths: map[advertPath][]netip.Addr{}, rulesNumbered: map[bool]int{},
	}
	return c.site, c.convert()
}

func (im *importer) noteCluster(s *site) {
	if s.discovers() || len(s.peers) > 0 {
		im.notes.add(ToDo, Place{}, "cluster.key",
			"The key is new, and every host needs the same one. Copy this output to the other hosts, with mode 600. Do not import again there.")
	}
	if s.discovers() {
		im.notes.add(ToDo, s.multicastAt, "cluster.discover",
			"Hosts find each other on the segment, as with multicast adverts. Each needs an address of its own there, and port 7947 open for TCP and UDP.")
	}
	if len(s.peers) > 0 {
		im.notes.add(ToDo, Place{}, "cluster.peers",
			"Check that every host is listed, this one too, and that port 7947 is open between them for TCP and UDP.")
	}
	if i := slices.IndexFunc(s.groups, func(g *group) bool { return g.preempts }); i >= 0 {
		im.notes.add(Changed, s.groups[i].at, "pre-emption",
			"keepalived gives an address back to the preferred host by default, so the YAML has `preempt`. Delete it to move only on a failure.")
	}
}

// refusal returns why vipd would refuse a group with these YAML keys, or "".
// Asking the real parser keeps its rules in one place.
func refusal(keys string) string {
	_, err := config.Parse("", fmt.Appendf(nil, "cluster: {key: %s}\ngroups: {g: {%s}}\n", trialKey, keys))
	if e, ok := errors.AsType[*config.Error](err); ok && len(e.Problems) > 0 {
		return trialPath().ReplaceAllString(e.Problems[0].Cause, "")
	}
	return ""
}

var (
	trialKey  = config.NewKey().Base64()
	trialPath = pattern(`^groups\S*:? `)
)

func validHost(name string) bool {
	return refusal("mode: host, priority: {"+scalar(name)+": 1}") == ""
}
