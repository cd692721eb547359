package main

import (
	"bytes"
	"fmt"
	"html"
	"slices"
	"time"
)

// chartPanels is how many results of a full run have a Chart title.
const chartPanels = 4

// The chart's layout, in pixels.
const (
	chartWidth   = 760
	margin       = 24
	barsLeft     = 110
	barsWidth    = 540
	barHeight    = 18
	barPitch     = 24
	panelHeight  = 90
	headerHeight = 76
	footerHeight = 22
)

// drawChart draws a pair of bars for each result: the median, with a tick for
// each sample. Bars start at zero, and each pair has a scale of its own.
func drawChart(panels []result, machine string) []byte {
	var svg bytes.Buffer
	text := func(x, y float64, style, words string) {
		fmt.Fprintf(&svg, `<text x="%.0f" y="%.0f" %s>%s</text>`+"\n", x, y, style, html.EscapeString(words))
	}
	const (
		title = "Outage when the holder is lost"
		faint = `font-size="12" fill="#59636e"`
	)
	height := headerHeight + len(panels)*panelHeight + footerHeight
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" `+
		`font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">`+"\n", chartWidth, height)
	fmt.Fprintf(&svg, "<title>%s</title>\n"+`<rect width="100%%" height="100%%" rx="6" fill="#fff"/>`+"\n", title)
	text(margin, 34, `font-size="18" font-weight="bold"`, title)
	text(margin, 54, faint, "Shorter is better. A bar is the median, a tick is one loss. Each pair has its own scale, from zero.")

	for i, panel := range panels {
		top := float64(headerHeight + i*panelHeight)
		text(margin, top+12, `font-weight="bold"`, panel.Chart)
		longest := slices.Max(slices.Concat(panel.Samples["keepalived"], panel.Samples["vipd"]))
		x := func(d time.Duration) float64 { return barsLeft + barsWidth*float64(d)/float64(longest) }
		for j, bar := range []struct{ name, colour string }{{"keepalived", "#c3cad2"}, {"vipd", "#4c9aff"}} {
			samples, y := panel.Samples[bar.name], top+22+float64(j*barPitch)
			text(barsLeft-10, y+13, `text-anchor="end"`, bar.name)
			fmt.Fprintf(&svg, `<rect x="%d" y="%.0f" width="%.1f" height="%d" fill="%s"/>`+"\n",
				barsLeft, y, x(samples.median())-barsLeft, barHeight, bar.colour)
			svg.WriteString(`<path stroke="#1f2328" stroke-opacity="0.45" d="`)
			for _, sample := range samples {
				fmt.Fprintf(&svg, "M%.1f %.0fv%d", x(sample), y+5, barHeight-10)
			}
			svg.WriteString("\"/>\n")
			text(x(slices.Max(samples))+8, y+13, `font-weight="bold"`, millis(samples.median()))
		}
	}
	text(margin, float64(height-14), faint, machine)
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}
