package expression

import (
	"fmt"
	"testing"

	"github.com/nats-delayer/delayer/swap"
)

// The numbers come from another implementation of SHA-256. Users' rules depend on them.
func TestHashNeverChanges(t *testing.T) {
	for _, source := range []string{
		`hash("") == 1910006305`,
		`hash(id) == 503077035`,
		`hash("Zürich") == 556315695`,
		`hash(42) == 967028314 && hash("42") == hash(42.0)`,
	} {
		result, err := evalBool(source, sample)
		if !result || err != nil {
			t.Errorf("%s: got %v (%v), want true", source, result, err)
		}
	}
}

func TestHashPicksItsShareOfSequentialIDs(t *testing.T) {
	canary, err := Compile(`hash(id) % 100 < 5`, Bool)
	if err != nil {
		t.Fatal(err)
	}
	for _, format := range []string{"%d", "order-%d", "%06d00", "%d-reminder"} {
		picked := 0
		for i := range 4000 {
			isPicked, err := canary.Bool(&swap.Message{ID: fmt.Sprintf(format, i)})
			if err != nil {
				t.Fatal(err)
			}
			if isPicked {
				picked++
			}
		}
		// The bounds are three standard deviations from 200.
		if picked < 158 || picked > 242 {
			t.Errorf("it picked %d of 4000 IDs like %s, want about 200", picked, format)
		}
	}
}
