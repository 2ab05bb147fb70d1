package api

import (
	"encoding/json"
	"slices"
	"time"
)

// What a processor in shadow mode would do to a message. These are the values of ShadowSample.Would.
const (
	WouldDrop   = "drop"
	WouldDefer  = "defer"
	WouldChange = "change"
	WouldFail   = "fail"
)

// SamplesPerResult is how many of its latest messages ShadowCounts names for each value of ShadowSample.Would.
const SamplesPerResult = 3

// maxSampleBytes limits the samples of all shadows together, as JSON. They travel in the replies that a status and
// a change of the processors need, which must fit in max_payload.
const maxSampleBytes = 16 << 10

// ShadowCounts says what a processor in shadow mode would have done. Each message counts once.
type ShadowCounts struct {
	Seen    uint64 `json:"seen"`
	Dropped uint64 `json:"would_drop"`
	// Deferred includes the messages for which it would have had the whole subject wait.
	Deferred uint64 `json:"would_defer"`
	Changed  uint64 `json:"would_change"`
	Failed   uint64 `json:"would_fail"`
	// Unmatched counts the messages for which its "when" was false, and Missed those that it never got,
	// because it was too far behind. Neither is part of Seen.
	Unmatched uint64 `json:"unmatched"`
	Missed    uint64 `json:"missed"`
	// Samples are in order of time, oldest first.
	Samples []ShadowSample `json:"samples,omitempty"`
}

// ShadowSample names a message that a processor in shadow mode would not have left as it was.
type ShadowSample struct {
	Would string `json:"would"`
	// Subject is the subject that the message was scheduled for.
	Subject string    `json:"subject"`
	ID      string    `json:"id"`
	Time    time.Time `json:"time"`
	// Error goes with WouldFail.
	Error string `json:"error,omitempty"`
}

// AddSample keeps a sample, unless it has SamplesPerResult later ones with the same result.
func (c *ShadowCounts) AddSample(sample ShadowSample) {
	position := len(c.Samples)
	for position > 0 && c.Samples[position-1].Time.After(sample.Time) {
		position--
	}
	c.Samples = slices.Insert(c.Samples, position, sample)

	alike := 0
	for i, kept := range slices.Backward(c.Samples) {
		if kept.Would == sample.Would {
			alike++
		}
		if alike > SamplesPerResult {
			c.Samples = slices.Delete(c.Samples, i, i+1)
			return
		}
	}
}

// LimitSamples removes the samples for which the earlier processors have left no room.
func LimitSamples(processors []ProcessorCounts) {
	room := maxSampleBytes
	isOver := func(sample ShadowSample) bool {
		encoded, _ := json.Marshal(sample) // Text and a time of our own always encode.
		room -= len(encoded)
		return room < 0
	}
	for _, p := range processors {
		if p.Shadow != nil {
			p.Shadow.Samples = slices.DeleteFunc(p.Shadow.Samples, isOver)
		}
	}
}

func (c *ShadowCounts) add(other *ShadowCounts) {
	c.Seen += other.Seen
	c.Dropped += other.Dropped
	c.Deferred += other.Deferred
	c.Changed += other.Changed
	c.Failed += other.Failed
	c.Unmatched += other.Unmatched
	c.Missed += other.Missed
	for _, sample := range other.Samples {
		c.AddSample(sample)
	}
}

// ShadowResult says what one processor in shadow mode would do to a message of a dry run.
type ShadowResult struct {
	Processor string `json:"processor"`
	// Outcome is as in a TestResult. It is delivered if the processor would pass the message on.
	Outcome string    `json:"outcome"`
	Until   time.Time `json:"until,omitzero"`
	// Error is also set if the message would be passed on in spite of it.
	Error string `json:"error,omitempty"`
	// Changed lists what it would change, of subject, headers and body. Target is the subject after it.
	Changed []string `json:"changed,omitempty"`
	Target  string   `json:"target,omitempty"`
}
