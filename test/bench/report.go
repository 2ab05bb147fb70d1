package main

import (
	"fmt"
	"html"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// The lines of the performance page between which -write replaces the text.
const (
	summaryMarker = "<!-- make bench-full writes the summary from here -->\n"
	tableMarker   = "<!-- make bench-full writes from here -->\n"
	endMarker     = "<!-- to here -->\n"
)

// terminalReport returns the table of all figures, the aims that were missed, and the comparison
// with the released version.
func (s samples) terminalReport() string {
	return s.table() + s.missedAims() + s.releasedTable()
}

// table returns every figure as Markdown. A cell has the median, the range, and delayer's ratio to it.
func (s samples) table() string {
	var out strings.Builder
	fmt.Fprintf(&out, "| Measurement | %s |\n%s|\n", strings.Join(allPeers, " | "), strings.Repeat("|---", 1+len(allPeers)))
	for _, m := range s.measured() {
		fmt.Fprintf(&out, "| %s |", m)
		for _, peer := range allPeers {
			fmt.Fprintf(&out, " %s |", s.cellText(m, peer))
		}
		out.WriteString("\n")
	}
	return out.String()
}

func (s samples) cellText(m metric, peer string) string {
	text := medianAndRange(s[cell{m, peer}])
	ratio, known := s.ratio(m, peer)
	if !known {
		return text
	}
	if reference, sameRow := s.reference(m, peer); !sameRow {
		if text != "" && peer != delayerName {
			text += ";"
		}
		text = strings.TrimSpace(text + " against " + number(median(reference)))
	}
	return text + ": **×" + number(ratio) + "**"
}

// missedAims lists each ratio that falls short of its aim.
func (s samples) missedAims() string {
	var out strings.Builder
	for _, m := range s.measured() {
		if ours, atMost := median(s[cell{m, delayerName}]), rows[m].atMost; atMost > 0 && ours > atMost {
			fmt.Fprintf(&out, "- %s: %s, and the aim is at most %g\n", m, number(ours), atMost)
		}
		for _, peer := range allPeers {
			ratio, known := s.ratio(m, peer)
			if aim := rows[m].aims[peer]; known && ratio < aim {
				fmt.Fprintf(&out, "- %s: ×%s in the column %s, and the aim is ×%g\n", m, number(ratio), peer, aim)
			}
		}
	}
	if out.Len() == 0 {
		return ""
	}
	return "\nShort of an aim:\n\n" + out.String()
}

// releasedTable compares delayer with its released version, if that was measured.
func (s samples) releasedTable() string {
	var out strings.Builder
	for _, m := range s.measured() {
		if ratio, known := s.ratio(m, releasedName); known {
			ours := medianAndRange(s[cell{m, delayerName}])
			theirs := medianAndRange(s[cell{m, releasedName}])
			fmt.Fprintf(&out, "| %s | %s | %s | ×%s |\n", m, ours, theirs, number(ratio))
		}
	}
	if out.Len() == 0 {
		return ""
	}
	return "\n| Measurement | delayer | released | Times better than released |\n|---|---|---|---|\n" + out.String()
}

// summaryTable returns the medians of the rows that the performance page leads with, as Markdown.
func (s samples) summaryTable() string {
	var out strings.Builder
	out.WriteString("| Measurement | delayer | built-in |\n|---|---|---|\n")
	for _, m := range summaryRows {
		if s[cell{m, delayerName}] != nil {
			fmt.Fprintf(&out, "| %s | %s | %s |\n", rows[m].title, s.withUnit(m, delayerName), s.withUnit(m, builtInName))
		}
	}
	return out.String()
}

// withUnit returns a cell's median with its unit, such as "3.0 ms" or "103k/s".
func (s samples) withUnit(m metric, peer string) string {
	values := s[cell{m, peer}]
	switch {
	case values == nil:
		return ""
	case rows[m].unit == perSecond:
		return number(median(values)) + "/s"
	}
	return number(median(values)) + " " + rows[m].unit
}

const (
	chartFormat = `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="22" font-size="15" font-weight="bold">delayer against nats-server's built-in scheduler</text>
<text x="12" y="41" fill="#59636e">Times better to the right, worse to the left. The scale is logarithmic.</text>
%s<path d="M%d %dV%d" stroke="#59636e"/>
</svg>
`
	green = "#1a7f37"
	red   = "#cf222e"
)

// chart draws the summary's ratios to the built-in scheduler as SVG, on a logarithmic axis through 1.
func (s samples) chart() string {
	const width, rowHeight, top, axis, pixelsPerDecade = 820, 24, 56, 450, 100
	var bars strings.Builder
	y := top
	for _, m := range summaryRows {
		ratio, known := s.ratio(m, builtInName)
		if !known {
			continue
		}
		// The bar is clipped so that it stays clear of the titles and of the right edge.
		length := min(max(math.Log10(ratio), -1.3), 3.1) * pixelsPerDecade
		color := green
		if ratio < 1 {
			color = red
		}
		fmt.Fprintf(&bars, `<text x="12" y="%d">%s</text>`, y+13, html.EscapeString(rows[m].title))
		fmt.Fprintf(&bars, `<rect x="%.1f" y="%d" width="%.1f" height="16" fill="%s"/>`,
			axis+min(length, 0), y, math.Abs(length), color)
		fmt.Fprintf(&bars, `<text x="%.1f" y="%d">×%s</text>`+"\n", axis+max(length, 0)+6, y+13, number(ratio))
		y += rowHeight
	}
	return fmt.Sprintf(chartFormat, width, y+8, bars.String(), axis, top-4, y-4)
}

// writePage replaces the two marked parts of the performance page, and the chart beside the page.
func (r results) writePage(page string) error {
	content, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	s := r.samples()
	chartPath := strings.TrimSuffix(page, ".md") + ".svg"
	summary := fmt.Sprintf("\n%s\n![The ratios to the built-in scheduler](%s)\n\n",
		s.summaryTable(), filepath.Base(chartPath))
	table := fmt.Sprintf("\n%s\nRepetitions of each: %s, on %d cores, %s/%s, %s.\n\n",
		s.table(), r.repeats(), runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version())

	text := string(content)
	for marker, replacement := range map[string]string{summaryMarker: summary, tableMarker: table} {
		before, rest, _ := strings.Cut(text, marker)
		_, after, found := strings.Cut(rest, endMarker)
		if !found {
			return fmt.Errorf("%s lacks the lines %q and %q", page, marker, endMarker)
		}
		text = before + marker + replacement + endMarker + after
	}
	if err := os.WriteFile(chartPath, []byte(s.chart()), 0o644); err != nil {
		return err
	}
	return os.WriteFile(page, []byte(text), 0o644)
}

func medianAndRange(values []float64) string {
	switch len(values) {
	case 0:
		return ""
	case 1:
		return number(values[0])
	}
	return fmt.Sprintf("%s (%s to %s)", number(median(values)), number(slices.Min(values)), number(slices.Max(values)))
}

// number formats a figure with two or three significant digits.
func number(value float64) string {
	switch size := math.Abs(value); {
	case size >= 10_000:
		return fmt.Sprintf("%.0fk", value/1000)
	case size >= 10:
		return fmt.Sprintf("%.0f", value)
	case size >= 2:
		return fmt.Sprintf("%.1f", value)
	case size < 0.1:
		return fmt.Sprintf("%.2g", value)
	}
	return fmt.Sprintf("%.2f", value)
}
