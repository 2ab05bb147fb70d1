package sourcing

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/reading"
)

// These tests compare the arithmetic with what it says about each single sequence and subject.

const sampleSeqs = 24

var (
	sampleFilters  = []string{">", "a", "*", "a.>", "*.>", "a.*", "*.b", "a.b", "b.b", "a.b.>", "*.*.c"}
	sampleSubjects = []string{"a", "b", "a.a", "a.b", "b.a", "b.b", "a.b.c", "a.a.c", "b.b.c", "a.b.c.d"}
)

func someSeqs(random *rand.Rand) (seqs []uint64) {
	for seq := uint64(1); seq <= sampleSeqs; seq++ {
		if random.IntN(3) > 0 {
			seqs = append(seqs, seq)
		}
	}
	return seqs
}

func someSpan(random *rand.Rand) model.Span {
	return model.Span{
		Filter: sampleFilters[random.IntN(len(sampleFilters))],
		After:  random.Uint64N(sampleSeqs),
		UpTo:   random.Uint64N(sampleSeqs),
	}
}

func TestRangesAgreeWithTheirSequences(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		seqs, others := someSeqs(random), someSeqs(random)
		after, upTo := random.Uint64N(sampleSeqs), random.Uint64N(sampleSeqs)
		got := between(without(rangesOf(seqs), rangesOf(others)), after, upTo)
		want := slices.DeleteFunc(seqs, func(seq uint64) bool {
			return slices.Contains(others, seq) || seq <= after || seq > upTo
		})
		if !slices.Equal(got, rangesOf(want)) || count(got) != uint64(len(want)) {
			t.Fatalf("got %v, want %v", got, want)
		}
		if contains(got, upTo) != slices.Contains(want, upTo) {
			t.Fatalf("contains is wrong about %d in %v", upTo, got)
		}
	}
}

func TestSpansAgreeWithTheirMessages(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 500 {
		var added, done []model.Span
		for range 6 {
			span := someSpan(random)
			added = append(added, span)
			done = addSpan(done, span)
		}
		rewritten := streams.Range{First: 1 + random.Uint64N(sampleSeqs), Last: endless}
		if random.IntN(2) == 0 {
			rewritten.Last = rewritten.First + 3
		}
		done = spansWithout(done, rewritten)
		takes := []model.Span{someSpan(random), someSpan(random)}
		start := startOf(takes, done)

		for _, subject := range sampleSubjects {
			for seq := uint64(1); seq <= sampleSeqs; seq++ {
				want := reading.Wants(added, nil, subject, seq) && (seq < rewritten.First || seq > rewritten.Last)
				if reading.Wants(done, nil, subject, seq) != want {
					t.Fatalf("%v without %v gave %v, which is wrong about %s %d", added, rewritten, done, subject, seq)
				}
				if seq <= start && reading.Wants(takes, done, subject, seq) {
					t.Fatalf("%v without %v starts after %d, but needs %s %d", takes, done, start, subject, seq)
				}
			}
		}
	}
}

func TestAnIntersectionMatchesWhatBothFiltersMatch(t *testing.T) {
	for _, a := range sampleFilters {
		for _, b := range sampleFilters {
			if !names.Overlap(a, b) {
				continue
			}
			for _, subject := range sampleSubjects {
				if names.Match(intersect(a, b), subject) != (names.Match(a, subject) && names.Match(b, subject)) {
					t.Errorf("%s and %s gave %s, which is wrong about %s", a, b, intersect(a, b), subject)
				}
			}
		}
	}
}
