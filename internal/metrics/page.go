package metrics

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// page collects series, and writes them in Prometheus's text format, version 0.0.4.
// The official client would add a tenth to the binary, mostly for protobuf.
// The tests compare this with what that client writes.
type page map[string]*family

type metricType string

const (
	gaugeType     metricType = "gauge"
	counterType   metricType = "counter"
	histogramType metricType = "histogram"
	summaryType   metricType = "summary"
)

// family is the series of one name.
type family struct {
	help string
	kind metricType
	// lines has each series' text, under a key that sorts by the labels' values.
	lines map[string]string
}

// emit adds a series, with its labels' values in the order that the family was given.
type emit func(value float64, labels ...string)

func (p page) gauge(name, help string, labels ...string) emit {
	return p.family(gaugeType, name, help, labels)
}

func (p page) counter(name, help string, labels ...string) emit {
	return p.family(counterType, name, help, labels)
}

var escapeLabel = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// family leaves out what would make Prometheus refuse the whole page: a label that is
// not UTF-8, and a series that is repeated, as that of a backend may be.
func (p page) family(kind metricType, name, help string, labels []string) emit {
	f := &family{help: help, kind: kind, lines: map[string]string{}}
	p[name] = f
	sorted := slices.Sorted(slices.Values(labels))
	return func(value float64, values ...string) {
		var key string
		pairs := make([]string, len(sorted))
		for i, label := range sorted {
			text := values[slices.Index(labels, label)]
			key += text + "\x00"
			pairs[i] = label + `="` + escapeLabel.Replace(text) + `"`
		}
		if _, repeated := f.lines[key]; !repeated && utf8.ValidString(key) {
			f.lines[key] = line(name, value, pairs...)
		}
	}
}

// distribution is a histogram or a summary.
type distribution struct {
	// points are a histogram's upper bounds or a summary's quantiles. Each has a value.
	points, values []float64
	sum, count     float64
}

// observe counts a value in a histogram.
func (d *distribution) observe(value float64) {
	for i, bound := range d.points {
		if value <= bound {
			d.values[i]++
		}
	}
	d.sum += value
	d.count++
}

func (p page) histogram(name, help string, d distribution) {
	p.distribution(histogramType, name, help, name+"_bucket", "le", d)
}

func (p page) summary(name, help string, d distribution) {
	p.distribution(summaryType, name, help, name, "quantile", d)
}

func (p page) distribution(kind metricType, name, help, pointName, pointLabel string, d distribution) {
	var text string
	for i, point := range d.points {
		text += line(pointName, d.values[i], pointLabel+`="`+number(point)+`"`)
	}
	text += line(name+"_sum", d.sum) + line(name+"_count", d.count)
	p[name] = &family{help: help, kind: kind, lines: map[string]string{"": text}}
}

func line(name string, value float64, labels ...string) string {
	if len(labels) == 0 {
		return name + " " + number(value) + "\n"
	}
	return name + "{" + strings.Join(labels, ",") + "} " + number(value) + "\n"
}

func number(v float64) string { return strconv.FormatFloat(v, 'g', -1, 64) }

// appendTo writes the families that have a series, in the order of their names.
func (p page) appendTo(text []byte) []byte {
	for _, name := range slices.Sorted(maps.Keys(p)) {
		f := p[name]
		if len(f.lines) == 0 {
			continue
		}
		text = append(text, "# HELP "+name+" "+f.help+"\n# TYPE "+name+" "+string(f.kind)+"\n"...)
		for _, key := range slices.Sorted(maps.Keys(f.lines)) {
			text = append(text, f.lines[key]...)
		}
	}
	return text
}
