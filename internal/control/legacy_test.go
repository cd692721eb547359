package control

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestAStatusAlwaysHasProblems(t *testing.T) {
	for reply, want := range map[string]string{
		`{"warnings":[]}`:                 `[]`,
		`{"warnings":[],"problems":null}`: `[]`,
		`{"warnings":["Odd."]}`:           `[{"kind":"unknown","subject":"","text":"Odd."}]`,
		`{"warnings":["2001:db8::9-2001:db8::b is not taken: it is b's own address, on eth0."]}`: `[{"kind":"own-address","subject":"2001:db8::9,2001:db8::a,2001:db8::b",`,
		`{"warnings":["Member b (2001:db8::2) refuses gossip on port 7947."]}`:                   `[{"kind":"peer-refuses","subject":"2001:db8::2",`,
		`{"warnings":["The file on w-1, w-2 and w-3 differs from the one on a: x."]}`:            `[{"kind":"files-differ","subject":"w-1,w-2,w-3",`,
		`{"warnings":["Odd."],"problems":[{"kind":"later","subject":"x","text":"Odd."}]}`:        `[{"kind":"later","subject":"x","text":"Odd."}]`,
	} {
		var st Status
		if err := json.Unmarshal([]byte(reply), &st); err != nil {
			t.Fatal(err)
		}
		if got, err := json.Marshal(st); err != nil || !strings.Contains(string(got), `"problems":`+want) {
			t.Errorf("%s\nbecame %s (%v)", reply, got, err)
		}
	}
}
