package main

import (
	"fmt"
	"slices"
	"strings"
)

// metric is one row of the table.
type metric int

const (
	steadyMedian metric = iota
	steadyP99
	burstRate
	burstFirst
)

// rows also holds the targets: how many times better than a peer delayer must be.
var rows = [...]struct {
	title          string
	higherIsBetter bool
	targets        map[string]float64
}{
	steadyMedian: {title: "Median lateness at 1,000/s, ms"},
	steadyP99:    {title: "p99 lateness at 1,000/s, ms", targets: map[string]float64{builtInName: 25}},
	burstRate:    {title: "Burst of 100,000, messages/s", higherIsBetter: true, targets: map[string]float64{plainName: 0.7}},
	burstFirst:   {title: "First of the burst, ms late"},
}

// figures are what one run measured.
type figures map[metric]float64

func (f figures) String() string {
	var parts []string
	for m, row := range rows {
		if value, measured := f[metric(m)]; measured {
			parts = append(parts, row.title+": "+number(value))
		}
	}
	return strings.Join(parts, "; ")
}

type cell struct {
	metric metric
	peer   string
}

// samples are every run's figures, each list in ascending order.
type samples map[cell][]float64

func (s samples) add(peer string, f figures) {
	for m, value := range f {
		s[cell{m, peer}] = append(s[cell{m, peer}], value)
		slices.Sort(s[cell{m, peer}])
	}
}

func median(sorted []float64) float64 {
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// table is Markdown: the median and the range of each peer, then delayer's ratio to each other one.
func (s samples) table() string {
	head := []string{"Work"}
	for _, p := range peers {
		head = append(head, p.name())
	}
	for _, p := range peers[1:] {
		head = append(head, "Against "+p.name())
	}
	lines := []string{"| " + strings.Join(head, " | ") + " |", strings.Repeat("|---", len(head)) + "|"}
	for m, row := range rows {
		if s[cell{metric(m), delayerName}] == nil {
			continue
		}
		cells := []string{row.title}
		for _, p := range peers {
			cells = append(cells, spread(s[cell{metric(m), p.name()}]))
		}
		for _, p := range peers[1:] {
			cells = append(cells, s.ratio(metric(m), p.name()))
		}
		lines = append(lines, "| "+strings.Join(cells, " | ")+" |")
	}
	return strings.Join(lines, "\n") + "\n"
}

func spread(values []float64) string {
	if values == nil {
		return ""
	}
	return fmt.Sprintf("%s (%s to %s)", number(median(values)), number(values[0]), number(values[len(values)-1]))
}

// ratio is above 1 where delayer is better.
func (s samples) ratio(m metric, peer string) string {
	theirs := s[cell{m, peer}]
	if theirs == nil {
		return ""
	}
	ratio := median(theirs) / median(s[cell{m, delayerName}])
	if rows[m].higherIsBetter {
		ratio = 1 / ratio
	}
	switch target, has := rows[m].targets[peer]; {
	case !has:
		return number(ratio)
	case ratio < target:
		return fmt.Sprintf("**%s** (MISSED: %g)", number(ratio), target)
	default:
		return fmt.Sprintf("**%s** (target %g)", number(ratio), target)
	}
}

func number(value float64) string {
	switch {
	case value >= 10_000:
		return fmt.Sprintf("%.0fk", value/1000)
	case value >= 10:
		return fmt.Sprintf("%.0f", value)
	case value >= 1:
		return fmt.Sprintf("%.1f", value)
	}
	return fmt.Sprintf("%.2f", value)
}
