package keepalived

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

// partsOf lists the keywords that stand only within a block that has a note as a whole.
var partsOf = map[string]map[string]bool{
	"bfd_instance": set("neighbor_ip neighbour_ip source_ip min_rx min_tx idle_tx multiplier passive ttl hoplimit max_hops vrrp checker"),
	"garp_group":   set("garp_interval gna_interval interfaces"),
	"track_file":   set("file init_file"),
	"SSL":          set("password ca certificate key"),
	"UDP_CHECK":    set("payload require_reply min_reply_length max_reply_length"),
	"FILE_CHECK":   set("dynamic"),
}

// checkerSamples use the keywords that no fixture has. Each must change the result.
var checkerSamples = map[string]string{
	"type":             "DNS_CHECK {\ntype MX\n}",
	"name":             "DNS_CHECK {\nname example.com\n}",
	"connect_ip":       "TCP_CHECK {\nconnect_ip 192.0.2.9\n}",
	"misc_timeout":     "MISC_CHECK {\nmisc_path /bin/true\nmisc_timeout 7\n}",
	"regex_no_match":   "HTTP_GET { url {\nregex a\nregex_no_match\n} }",
	"regex_options":    "HTTP_GET { url {\nregex a\nregex_options caseless\n} }",
	"regex_min_offset": "HTTP_GET { url {\nregex a\nregex_min_offset 5\n} }",
	"regex_max_offset": "HTTP_GET { url {\nregex a\nregex_max_offset 5\n} }",
	"DNS_CHECK":        "DNS_CHECK { }",
	"SMTP_CHECK":       "SMTP_CHECK { }",
	"PING_CHECK":       "PING_CHECK { }",
	"UDP_CHECK":        "UDP_CHECK { }",
}

func TestEveryKeywordOfTheManualIsCarriedNotedOrHasNoEffect(t *testing.T) {
	data, err := os.ReadFile("testdata/keywords.txt")
	if err != nil {
		t.Fatal(err)
	}
	keywords := strings.Fields(comments().ReplaceAllString(string(data), ""))
	if len(keywords) < 300 {
		t.Fatalf("only %d keywords", len(keywords))
	}
	whole := func(text string) string {
		result, _ := load(t, fstest.MapFS{}, conf(text))
		return string(result.YAML) + Report(result.Notes)
	}
	inFixtures := map[string]bool{}
	for name, text := range fixtures(t) {
		if strings.Contains(whole(text), "import again.") {
			t.Errorf("%s has a keyword that the importer did not read", name)
		}
		for _, word := range regexp.MustCompile(`\w+`).FindAllString(text, -1) {
			inFixtures[word] = true
		}
	}
	checked := func(lines string) string {
		return whole(instance("") + "virtual_server 192.0.2.10 80 { protocol TCP\nreal_server 192.0.2.21 80 {\n" + lines + "\n}\n}\n")
	}
	for _, key := range keywords {
		block := key
		for parent, parts := range partsOf {
			if parts[key] {
				block = parent
			}
		}
		switch sample := checkerSamples[key]; {
		case noEffect[key]:
			if carried[key] || instead[key] != "" || whole(instance(key+" 1")) != whole(instance("")) {
				t.Errorf("%s is listed as having no effect, yet it has one", key)
			}
		case instead[block] != "" || block != key:
			if got := checked(block + " {\n" + key + " 1\n}"); !strings.Contains(got, ": "+block+"\n") {
				t.Errorf("%s has no note:\n%s", key, got)
			}
		case sample != "":
			without := slices.DeleteFunc(strings.Split(sample, "\n"), func(line string) bool { return strings.HasPrefix(line, key+" ") || line == key })
			if got := checked(sample); got == checked(strings.Join(without, "\n")) || strings.Contains(got, "import again.") {
				t.Errorf("%s is not read:\n%s", key, got)
			}
		case !isKeyword(key) || !inFixtures[key]:
			t.Errorf("%s is in no fixture, has no note, and is not listed as having no effect", key)
		}
	}
}
