package main

import (
	"encoding/xml"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestMedianAndNineteenthOfTwenty(t *testing.T) {
	var samples times
	for _, n := range rand.Perm(20) {
		samples = append(samples, time.Duration(n+1)*10)
	}
	if median, high := samples.median(), samples.percentile(95); median != 105 || high != 190 {
		t.Errorf("median %d, 95th percentile %d", median, high)
	}
}

func TestOnlyAFullRunRedrawsTheDocsChart(t *testing.T) {
	t.Chdir(t.TempDir())
	panel := compareMedians("outage", map[string][]time.Duration{"keepalived": {time.Second}, "vipd": {2 * time.Second}}, 1)
	panel.Chart = "fast & loose"
	all := slices.Repeat([]result{panel}, chartPanels)
	if missed := (record{Results: all}).missed(); missed != chartPanels {
		t.Errorf("a slower vipd missed %d targets", missed)
	}

	for _, rec := range []record{{Quick: true, Results: all}, {Results: all[1:]}} {
		if err := rec.save(); err != nil {
			t.Fatal(err)
		}
		if _, err := os.Stat(chartPath); err == nil {
			t.Fatalf("drawn from %d panels, quick: %v", len(rec.Results), rec.Quick)
		}
	}
	if err := (record{Results: all}).save(); err != nil {
		t.Fatal(err)
	}
	svg, _ := os.ReadFile(chartPath)
	if err := xml.Unmarshal(svg, new(struct{})); err != nil || !strings.Contains(string(svg), "2000 ms") {
		t.Errorf("error %v in\n%s", err, svg)
	}
}
