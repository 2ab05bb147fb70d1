package codec

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/tracker"
)

var fullRecord = &tracker.Record{
	Epoch:    3,
	Claim:    &tracker.Claim{Owner: "one", Settings: tracker.Settings{History: 5, HistoryLimit: 6, RetryFor: 7, AllowTargets: []string{"a.>", "b"}}},
	Resolves: []tracker.Resolve{{Seq: 90, Entry: 91, Due: 1 << 60}},
	Settles:  []tracker.Settle{{Seq: 1 << 40}, {Seq: 2, Outcome: tracker.Rejected, Fault: &tracker.Fault{Code: "c", Text: "é"}}},
	Barrier:  1 << 61, Processors: 4,
	Releases: []tracker.Release{{Seq: 8, Verdict: tracker.Lapse}, {Seq: 7}},
}

func TestARecordComesBackWhole(t *testing.T) {
	for _, want := range []*tracker.Record{fullRecord, {}} {
		if got, err := DecodeRecord(EncodeRecord(want)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v (%v), want %+v", got, err, want)
		}
	}
}

func TestAnyDamageToARecordIsNoticed(t *testing.T) {
	whole := EncodeRecord(fullRecord)
	for i := range whole {
		flipped := slices.Clone(whole)
		flipped[i] ^= 1
		for _, damaged := range [][]byte{flipped, whole[:i]} {
			if _, err := DecodeRecord(damaged); err == nil {
				t.Errorf("damage at byte %d went unnoticed", i)
			}
		}
	}
}

func TestANewerRecordIsRefusedByName(t *testing.T) {
	newer := EncodeRecord(fullRecord)
	newer[len(recordFormat.magic)] = 9
	if _, err := DecodeRecord(newer); !errors.Is(err, ErrNewer) || !strings.Contains(err.Error(), "version 9") {
		t.Fatalf("got %v", err)
	}
}
