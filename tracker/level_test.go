package tracker

import (
	"testing"

	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

func TestWhichClaimsTakeEffect(t *testing.T) {
	type claim struct {
		epoch uint64
		level level.Level
		owner string
	}
	for name, c := range map[string]struct {
		first, second claim
		want          bool
	}{
		"a higher level":                       {claim{1, 1, "a"}, claim{2, 2, "b"}, true},
		"a lower level":                        {claim{1, 2, "a"}, claim{2, 1, "b"}, false},
		"the owner's, in its epoch":            {claim{1, 2, "a"}, claim{1, 2, "a"}, true},
		"the owner's, in its epoch at level 1": {claim{1, 1, "a"}, claim{1, 1, "a"}, false},
		"a rival's, in the owner's epoch":      {claim{1, 2, "a"}, claim{1, 2, "b"}, false},
		"the owner's, in an earlier epoch":     {claim{2, 2, "a"}, claim{1, 2, "a"}, false},
	} {
		p := NewPartition(model.TrackerConfig{})
		for i, next := range []claim{c.first, c.second} {
			settings := model.Settings{RetryFor: int64(i)}
			record := &model.Record{Epoch: next.epoch, Claim: &model.Claim{Level: next.level, Owner: next.owner, Settings: settings}}
			p.ApplyRecord(uint64(i+1), 1, record)
		}
		want := c.first
		if c.want {
			want = c.second
		}
		inForce, epoch, _ := p.Owner()
		if got := (claim{epoch, p.Level(), inForce.Owner}); got != want || (inForce.RetryFor == 1) != c.want {
			t.Errorf("%s: %+v is in force, with %+v", name, got, inForce.Settings)
		}
	}
}
