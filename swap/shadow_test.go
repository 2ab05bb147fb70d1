package swap

import (
	"encoding/json"
	"strings"
	"testing"
)

// The counts travel in the replies that status, apply and rollback need, and those must fit in max_payload.
func TestTheSamplesOfManyShadowsStaySmall(t *testing.T) {
	msg := &Message{ScheduledFor: strings.Repeat("s", 512), ID: strings.Repeat("<", 256)}
	var steps []*step
	for range 256 {
		s := newStep(Step{Name: "shadow", Shadow: true}, userCode)
		for range 3 {
			s.tally.add(msg, &trial{failure: strings.Repeat("e", maxFailureBytes)})
		}
		steps = append(steps, s)
	}
	counts := newChain(0, "", nil, steps).counts()
	encoded, err := json.Marshal(counts)
	if len(encoded) > 64<<10 || err != nil {
		t.Errorf("the counts take %d bytes (%v)", len(encoded), err)
	}
	if first, last := counts[0].Shadow, counts[255].Shadow; len(first.Samples) != 3 || last.Failed != 3 {
		t.Errorf("the first shadow has %d samples, and the last %d failures; want 3", len(first.Samples), last.Failed)
	}
}
