package main

import "slices"

// cell is one metric of one peer.
type cell struct {
	metric metric
	peer   string
}

// samples has, for each cell, the figure of every repeat.
type samples map[cell][]float64

// measured returns the metrics that delayer has a figure for, in the order of the table.
func (s samples) measured() []metric {
	var metrics []metric
	for m := range metric(len(rows)) {
		if s[cell{m, delayerName}] != nil {
			metrics = append(metrics, m)
		}
	}
	return metrics
}

// reference returns the figures in a peer's column that delayer's figure for a metric is compared
// with, or nil if there are none. sameRow says whether they are of that same metric.
func (s samples) reference(m metric, peer string) (values []float64, sameRow bool) {
	switch {
	case peer == delayerName:
		return s[cell{rows[m].simplerCase, peer}], false
	case peer == releasedName || rows[m].builtInCase == none:
		return s[cell{m, peer}], true
	case peer == builtInName:
		return s[cell{rows[m].builtInCase, peer}], false
	}
	return nil, false
}

// ratio returns how many times better delayer's median is than that of the reference in a peer's
// column. There is no ratio if either is zero, as an idle process's CPU time can be.
func (s samples) ratio(m metric, peer string) (ratio float64, known bool) {
	reference, _ := s.reference(m, peer)
	if reference == nil || s[cell{m, delayerName}] == nil {
		return 0, false
	}
	ours := median(s[cell{m, delayerName}])
	theirs := median(reference)
	switch {
	case ours <= 0 || theirs <= 0:
		return 0, false
	case rows[m].unit == perSecond:
		return ours / theirs, true
	}
	return theirs / ours, true
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
