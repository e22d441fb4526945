package main

import (
	"bytes"
	"fmt"
	"html"
	"strings"
)

// chart draws the throughput of the compare table as horizontal bars, grouped
// by workload. It has a background, so it can be read on a dark page too.
func chart(t *table) []byte {
	const (
		width, margin = 760, 16
		barLeft       = 230
		longestBar    = 450
		line          = 22
	)
	fastest := 1.0
	for _, r := range t.rows {
		fastest = max(fastest, r.median(throughput))
	}
	var body bytes.Buffer
	y, group := margin+line/2, ""
	text := func(x int, attributes, content string) {
		fmt.Fprintf(&body, `<text x="%d" y="%d" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(content))
	}
	text(margin, `font-size="16" font-weight="600"`, "Decisions per second, median of the runs")
	for _, r := range t.rows {
		if r.labels[0] != group {
			group, y = r.labels[0], y+line*3/2
			text(margin, `font-weight="600"`, group)
		}
		y += line
		name, colour := r.lastLabel(), "#8c959f"
		switch {
		case strings.HasPrefix(name, oursName):
			colour = "#0969da"
		case name == ceilingName:
			colour = "#d0d7de"
		}
		length := int(r.median(throughput) / fastest * longestBar)
		text(barLeft-8, `text-anchor="end"`, name)
		fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%d" height="16" fill="%s"/>`+"\n", barLeft, y-13, length, colour)
		text(barLeft+length+6, `text-anchor="start"`, numbers.Sprintf(throughput.format, r.median(throughput)))
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>Decisions per second of each server on each workload</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, width, y+margin, &body)
}
