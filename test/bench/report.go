package main

import (
	"fmt"
	"html"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// table is Markdown. A cell has the median and the range and, for a peer, delayer's ratio to it.
func (s samples) table() string {
	var out strings.Builder
	fmt.Fprintf(&out, "| Work | %s |\n%s|\n", strings.Join(allPeers, " | "), strings.Repeat("|---", 1+len(allPeers)))
	for _, m := range s.measured() {
		fmt.Fprintf(&out, "| %s, %s |", rows[m].title, rows[m].unit)
		for _, peer := range allPeers {
			fmt.Fprintf(&out, " %s |", s.cellText(m, peer))
		}
		out.WriteString("\n")
	}
	return out.String()
}

func (s samples) cellText(m metric, peer string) string {
	values := s[cell{m, peer}]
	if peer == delayerName {
		return spread(values) + s.ownText(m)
	}
	ratio, known := s.ratio(m, peer)
	if !known {
		return spread(values)
	}
	text := spread(values)
	if other := s[cell{rows[m].against, peer}]; other != nil {
		text = strings.TrimPrefix(text+"; against "+number(median(other)), "; ")
	}
	text += ": **×" + number(ratio) + "**"
	if target, has := rows[m].targets[peer]; has && ratio < target {
		text += fmt.Sprintf(", short of ×%g", target)
	} else if has {
		text += fmt.Sprintf(", meets ×%g", target)
	}
	return text
}

func spread(sorted []float64) string {
	switch len(sorted) {
	case 0:
		return ""
	case 1:
		return number(sorted[0])
	}
	return fmt.Sprintf("%s (%s to %s)", number(median(sorted)), number(sorted[0]), number(sorted[len(sorted)-1]))
}

// ownText holds a figure against delayer's own smaller case: by its target or, where less is better, as no worse.
func (s samples) ownText(m metric) string {
	smaller := s[cell{rows[m].own, delayerName}]
	if smaller == nil {
		return ""
	}
	text := " against " + number(median(smaller)) + ": "
	ratio, known := s.ratioTo(m, smaller)
	if known {
		text += "**×" + number(ratio) + "**, "
	}
	switch ours, target := median(s[cell{m, delayerName}]), rows[m].targets[delayerName]; {
	case target > 0 && ratio < target:
		return text + fmt.Sprintf("short of ×%g", target)
	case target > 0:
		return text + fmt.Sprintf("meets ×%g", target)
	case ours <= median(smaller):
		return text + "no worse"
	case ours <= smaller[len(smaller)-1]:
		return text + "within its range"
	}
	return text + "worse"
}

// chart draws the ratios to the built-in scheduler, on a logarithmic axis through 1.
func (s samples) chart() string {
	const width, rowHeight, top, axis, perDecade = 820, 24, 56, 450, 100
	var bars strings.Builder
	y := top
	for _, m := range s.measured() {
		ratio, known := s.ratio(m, builtInName)
		if !known {
			continue
		}
		length, color := min(max(math.Log10(ratio), -1.3), 3.1)*perDecade, "#1a7f37"
		if ratio < 1 {
			color = "#cf222e"
		}
		fmt.Fprintf(&bars, `<text x="12" y="%d">%s</text><rect x="%.1f" y="%d" width="%.1f" height="16" fill="%s"/><text x="%.1f" y="%[1]d">×%[8]s</text>`+"\n",
			y+13, html.EscapeString(rows[m].title), axis+min(length, 0), y, math.Abs(length), color, axis+max(length, 0)+6, number(ratio))
		y += rowHeight
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="22" font-size="15" font-weight="bold">delayer against nats-server's built-in scheduler</text>
<text x="12" y="41" fill="#59636e">Times better to the right, worse to the left. The scale is logarithmic.</text>
%s<path d="M%d %dV%d" stroke="#59636e"/>
</svg>
`, width, y+8, bars.String(), axis, top-4, y-4)
}

// write replaces what lies between a page's two markers, and the chart beside the page.
func (r results) write(page string) error {
	const begin, end = "<!-- make bench-full writes from here -->\n", "<!-- to here -->\n"
	text, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(text), begin)
	_, after, marked := strings.Cut(rest, end)
	if !marked {
		return fmt.Errorf("%s lacks the lines %q and %q", page, begin, end)
	}
	s := r.samples()
	chart := strings.TrimSuffix(page, ".md") + ".svg"
	if err := os.WriteFile(chart, []byte(s.chart()), 0o644); err != nil {
		return err
	}
	figures := fmt.Sprintf("\n![The ratios to the built-in scheduler](%s)\n\n%s\nRuns of each: %s, on %d cores, %s/%s, %s.\n\n",
		filepath.Base(chart), s.table(), r.repeats(), runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version())
	return os.WriteFile(page, []byte(before+begin+figures+end+after), 0o644)
}
