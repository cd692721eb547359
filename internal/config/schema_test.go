package config

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"
)

const schemaPath = "../../packaging/vipd.schema.json"

func schemaError(t *testing.T, text string) error {
	t.Helper()
	schema, err := jsonschema.NewCompiler().Compile(schemaPath)
	must(t, err)
	var doc any
	must(t, yaml.Load([]byte(text), &doc))
	return schema.Validate(doc)
}

func TestSchemaAndReferenceHaveTheParsersKeys(t *testing.T) {
	type object struct{ Properties map[string]json.RawMessage }
	var schema struct {
		object
		Defs map[string]object `json:"$defs"`
	}
	data, err := os.ReadFile(schemaPath)
	must(t, err)
	must(t, json.Unmarshal(data, &schema))
	reference, err := os.ReadFile("../../docs/configuration.md")
	must(t, err)

	var want, got []string
	for _, s := range shapes {
		want = append(want, strings.Join(sortedSet(s.keys), " "))
		for _, key := range s.keys {
			if !regexp.MustCompile("[`.{]" + key + "[`.,:]").Match(reference) {
				t.Errorf("the reference lacks the key %s %s", key, s.where)
			}
		}
	}
	for _, o := range append(slices.Collect(maps.Values(schema.Defs)), schema.object) {
		if len(o.Properties) > 0 {
			got = append(got, strings.Join(slices.Sorted(maps.Keys(o.Properties)), " "))
		}
	}
	same(t, sortedSet(want), sortedSet(got))
}

func TestSchemaJudgesSamples(t *testing.T) {
	must(t, schemaError(t, fixture(t, "sample.yaml")))
	must(t, schemaError(t, fixture(t, "full.yaml")))
	for _, bad := range []string{"clutser: {}", "cluster: {port: 70000}", "groups: {a: {mode: all}}", "groups: {a: {ports: [{protocol: tcp}]}}"} {
		if schemaError(t, bad) == nil {
			t.Errorf("the schema accepts %s", bad)
		}
	}
}

var (
	yamlBlock      = regexp.MustCompile("(?ms)^ *```ya?ml\n(.*?)^ *```")
	keyPlaceholder = regexp.MustCompile("<output of `?vipd keygen`?>")
	otherProgram   = regexp.MustCompile(`(?i)^\s*#.*(ansible|prometheus)`)
)

func TestExamplesInTheDocsLoad(t *testing.T) {
	root := os.DirFS("../..")
	pages, err := fs.Glob(root, "README.md")
	must(t, err)
	must(t, fs.WalkDir(root, "docs", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".md") {
			pages = append(pages, path)
		}
		return err
	}))
	found := 0
	for _, page := range pages {
		data, err := fs.ReadFile(root, page)
		must(t, err)
		for i, block := range yamlBlock.FindAllStringSubmatch(string(data), -1) {
			found++
			t.Run(fmt.Sprintf("%s/%d", page, i+1), func(t *testing.T) { loadExample(t, keyPlaceholder.ReplaceAllString(block[1], testKey)) })
		}
	}
	if found == 0 {
		t.Fatal("found no examples")
	}
}

// loadExample takes a block with a key and groups as a whole file, and any other as a drop-in.
func loadExample(t *testing.T, text string) {
	if otherProgram.MatchString(text) {
		var doc yaml.Node
		must(t, yaml.Load([]byte(text), &doc))
		return
	}
	must(t, schemaError(t, text))
	hasKey := regexp.MustCompile(`(?s)\bcluster:.*\bkey(_file)?:`).MatchString(text)
	if hasKey && strings.Contains(text, "groups:") {
		mustParse(t, text)
		return
	}
	base := "groups: {}\n"
	if !hasKey {
		base += head
	}
	_, err := (&reader{offline: true}).finish([]File{{Path: "base", text: &base}, {Path: "example", text: &text}})
	must(t, err)
}
