package sourcing

import (
	"cmp"
	"slices"
	"strings"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// This file has the arithmetic of ranges and spans. A list of ranges is in order, and its ranges do not overlap.

// appendRange adds a range that lies above all the others.
func appendRange(ranges []streams.Range, r streams.Range) []streams.Range {
	if last := len(ranges) - 1; last >= 0 && ranges[last].Last+1 == r.First {
		ranges[last].Last = r.Last
		return ranges
	}
	return append(ranges, r)
}

// rangesOf returns the ranges that have exactly the given sequences, which are in order.
func rangesOf(seqs []uint64) []streams.Range {
	var ranges []streams.Range
	for _, seq := range seqs {
		ranges = appendRange(ranges, streams.Range{First: seq, Last: seq})
	}
	return ranges
}

// between returns the part of some ranges that lies above after, and at most at upTo.
func between(ranges []streams.Range, after, upTo uint64) []streams.Range {
	var part []streams.Range
	for _, r := range ranges {
		if r.Last > after && r.First <= upTo && after < upTo {
			part = append(part, streams.Range{First: max(r.First, after+1), Last: min(r.Last, upTo)})
		}
	}
	return part
}

// without returns the part of some ranges that is in none of the others.
func without(ranges, others []streams.Range) []streams.Range {
	var rest []streams.Range
	for _, r := range ranges {
		for len(others) > 0 && others[0].Last < r.First {
			others = others[1:]
		}
		isCovered := false
		for _, other := range others {
			if other.First > r.Last {
				break
			}
			if other.First > r.First {
				rest = append(rest, streams.Range{First: r.First, Last: other.First - 1})
			}
			isCovered = other.Last >= r.Last
			if isCovered {
				break
			}
			r.First = other.Last + 1
		}
		if !isCovered {
			rest = append(rest, r)
		}
	}
	return rest
}

func contains(ranges []streams.Range, seq uint64) bool {
	i, _ := slices.BinarySearchFunc(ranges, seq, func(r streams.Range, seq uint64) int { return cmp.Compare(r.Last, seq) })
	return i < len(ranges) && ranges[i].First <= seq
}

// count returns how many sequences some ranges have.
func count(ranges []streams.Range) uint64 {
	var sum uint64
	for _, r := range ranges {
		sum += r.Last - r.First + 1
	}
	return sum
}

// addSpan adds a span to a list, and keeps the list short by joining spans and dropping those that others cover.
func addSpan(spans []model.Span, added model.Span) []model.Span {
	if added.After >= added.UpTo || slices.ContainsFunc(spans, func(s model.Span) bool { return covers(s, added) }) {
		return spans
	}
	for _, s := range spans {
		if s.Filter == added.Filter && s.After <= added.UpTo && added.After <= s.UpTo {
			added.After = min(added.After, s.After)
			added.UpTo = max(added.UpTo, s.UpTo)
		}
	}
	kept := slices.DeleteFunc(slices.Clone(spans), func(s model.Span) bool { return covers(added, s) })
	return append(kept, added)
}

func covers(span, other model.Span) bool {
	return span.After <= other.After && other.UpTo <= span.UpTo && names.Covers(span.Filter, other.Filter)
}

// spansWithout returns the parts of some spans whose sequences are not in a range.
func spansWithout(spans []model.Span, r streams.Range) []model.Span {
	var rest []model.Span
	for _, s := range spans {
		rest = addSpan(rest, model.Span{Filter: s.Filter, After: s.After, UpTo: min(s.UpTo, r.First-1)})
		rest = addSpan(rest, model.Span{Filter: s.Filter, After: max(s.After, r.Last), UpTo: s.UpTo})
	}
	return rest
}

// startOf returns the sequence up to which everything in takes is also in done, so that no reading needs it.
func startOf(takes, done []model.Span) uint64 {
	done = slices.Clone(done)
	slices.SortFunc(done, func(a, b model.Span) int { return cmp.Compare(a.After, b.After) })
	start := uint64(endless)
	for _, take := range takes {
		after := take.After
		for _, d := range done {
			if d.After <= after && names.Covers(d.Filter, take.Filter) {
				after = max(after, d.UpTo)
			}
		}
		start = min(start, after)
	}
	return start
}

// intersect returns the pattern that matches exactly the subjects which two overlapping patterns both match.
func intersect(a, b string) string {
	aTokens, bTokens := strings.Split(a, "."), strings.Split(b, ".")
	for i, token := range aTokens {
		switch {
		case token == ">":
			return strings.Join(append(aTokens[:i], bTokens[i:]...), ".")
		case bTokens[i] == ">":
			return strings.Join(aTokens, ".")
		case token == "*":
			aTokens[i] = bTokens[i]
		}
	}
	return strings.Join(aTokens, ".")
}
