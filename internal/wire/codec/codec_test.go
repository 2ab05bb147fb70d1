package codec

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/tracker"
)

var writeFixtures = flag.Bool("write-fixtures", false, "store the fixtures that are not there yet")

var (
	fault = &tracker.Fault{Code: "c", Text: "é"}
	claim = tracker.Claim{Owner: "one", Settings: tracker.Settings{History: 5, HistoryLimit: 6, IndexLimit: 8, RetryFor: 7, AllowTargets: []string{"a.>", "b"}}}

	fullRow = tracker.Row{Superseded: true, Unpinned: 12, Message: tracker.Message{
		Content: tracker.Content{ID: "x", Tags: []string{"red", "blue"}, Expires: 9, Size: 10, Mode: 2, Series: &tracker.Series{
			Cron: "@daily", Zone: "Asia/Tokyo", Missed: 2, Until: 1 << 62, Jitter: 3, Tick: 4, Left: 5, Behind: 6, Doomed: true,
		}},
		Subject: "a.b", Seq: 11, Stored: 1 << 60, Due: 1 << 61, DeferredFrom: 13, FailingSince: 14, State: tracker.Dead, MaybeSent: true, Fault: fault,
	}}
	sources = []tracker.Source{{Stream: "ORDERS", Filter: "a.*", Delay: "15m", IDHeader: "Order"}}
	bareRow = tracker.Row{Message: tracker.Message{Subject: "a.b", Seq: 1 << 40, State: tracker.Pending}}
	listed  = []Listed{{Row: fullRow, Page: 3}, {Row: bareRow, Ordinal: 1, Page: 3}}
	bodies  = []Body{{Seq: 11, Header: "Mine:1\n", Data: []byte{0, 255}}, {Seq: 1 << 40, Header: "a page", Data: []byte{}, Lost: true}}
)

// sample is a value with every field set, in one format.
type sample struct {
	encoded []byte
	// check decodes, and reports whether that gave the value.
	check func(data []byte) (same bool, err error)
}

func sampleOf[T any](value T, encode func(T) []byte, decode func([]byte) (T, error)) sample {
	return sample{encode(value), func(data []byte) (bool, error) {
		got, err := decode(data)
		return reflect.DeepEqual(got, value), err
	}}
}

var samples = map[string]sample{
	"record-1": sampleOf(&tracker.Record{
		Epoch: 3, Claim: &claim,
		Resolves: []tracker.Resolve{{Seq: 90, Entry: 91, Due: 1 << 60, AfterTick: 5}},
		Settles:  []tracker.Settle{{Seq: 1 << 40}, {Seq: 2, Outcome: tracker.Rejected, Fault: fault}},
		Barrier:  1 << 61, Processors: 4,
		Releases: []tracker.Release{{Seq: 8, Verdict: tracker.Wait, Until: 1 << 60}, {Seq: 7}},
	}, EncodeRecord, DecodeRecord),

	"order-1": sampleOf(&tracker.Order{Kind: tracker.MoveEach, Pattern: "a.>", Seqs: []uint64{3, 1 << 40}, Due: 1 << 60, Jitter: 4, Sources: sources}, EncodeOrder, DecodeOrder),

	"manifest-1": sampleOf(Manifest{File: "7-abc-3", Position: 90, Stamp: 1 << 60, LastRecord: 80, Break: 5, Empty: true},
		func(m Manifest) []byte { return EncodeManifest(&m) }, DecodeManifest),

	"contents-1": sampleOf(&Contents{
		Head: tracker.Head{
			Now: 1 << 60, Applied: 90, LastRecord: 80, Epoch: 3, Claim: claim, ClaimedAt: 4, Forgotten: 2,
			Ended:     [...]uint64{tracker.Delivered: 1, 2, 3, 4, 5, 6},
			Out:       []tracker.Out{{Seq: 11, ReleasedAt: 7, Deferred: []tracker.Deferred{{Kind: 2, Question: 1, Due: 5, Unpinned: 6}}}, {Seq: 12}},
			Questions: []tracker.Answer{{Ask: "who", Done: 1, TooLate: 2, Message: fullRow.Message, Refusal: fault}},
			Troubles:  []tracker.Trouble{{Lane: "a.b", Since: 1, Last: 2, NotBefore: 3, Reason: "full"}, {Reason: "full"}},
			Pauses:    []tracker.Pause{{Pattern: "a.>", Since: 8}}, Sources: sources,
		},
		Segments: []Segment{{File: "7-abc-1", Pages: 4, Rows: 2, Bytes: 10, Position: 70, Gone: []byte{2}, Changed: []tracker.Row{fullRow}}},
		History:  []Stretch{{File: "7-abc-2", First: 1, Next: 21, Until: 1 << 59}},
		Holds:    "5-def-1", HoldsUntil: 1 << 61,
	}, EncodeContents, DecodeContents),

	"index-1": sampleOf(listed, EncodeIndex, func(data []byte) ([]Listed, error) { return DecodeIndex(data, nil) }),

	"bodies-1": sampleOf(bodies, func(b []Body) []byte { return EncodeBodies(b, []*Listed{&listed[0], &listed[1]}) }, func(data []byte) ([]Body, error) {
		if rows, err := DecodeBodyRows(data, 3); !reflect.DeepEqual(rows, listed) {
			return nil, err
		}
		return DecodeBodies(data)
	}),

	"endings-1": sampleOf([]tracker.Ending{
		{Subject: "a.b", ID: "x", Seq: 11, Due: 1 << 60, At: 1 << 61, State: tracker.Dead, MaybeSent: true, Named: true, EndsSeries: true, Fault: fault},
		{Subject: "a.b", Seq: 3, Stored: 1 << 59, State: tracker.Delivered},
	}, EncodeEndings, func(data []byte) (all []tracker.Ending, _ error) {
		endings, err := DecodeEndings(data)
		if err != nil {
			return nil, err
		}
		for e := range endings {
			all = append(all, *e)
		}
		return all, nil
	}),

	"exported-1": sampleOf(&Exported{Messages: []tracker.Message{fullRow.Message, bareRow.Message}, Bodies: bodies, Position: 90, Next: 12}, EncodeExported, DecodeExported),

	"imports-1": sampleOf(&Imports{DryRun: true, Receipt: "r", Messages: []Import{{Target: "a.b", Header: "Mine:1\n", Data: []byte{0, 255}}}}, EncodeImports, DecodeImports),

	"holds-1": sampleOf([]tracker.Hold{{Subject: "a.b", Text: "x", Until: 1 << 60}, {Text: "red", IsTag: true, Until: 1 << 61}}, EncodeHolds, DecodeHolds),
}

func TestEachFormatComesBackWholeAsWrittenNowAndAsStored(t *testing.T) {
	for name, s := range samples {
		path := filepath.Join("testdata", name+".bin")
		stored, err := os.ReadFile(path)
		if errors.Is(err, os.ErrNotExist) && *writeFixtures {
			stored, err = s.encoded, os.WriteFile(path, s.encoded, 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
		for _, data := range [][]byte{s.encoded, stored} {
			if same, err := s.check(data); !same || err != nil {
				t.Errorf("%s came back changed (%v)", name, err)
			}
		}
	}
}

func TestAnyDamageIsNoticed(t *testing.T) {
	for name, s := range samples {
		for i := range s.encoded {
			flipped := slices.Clone(s.encoded)
			flipped[i] ^= 1
			for _, damaged := range [][]byte{flipped, s.encoded[:i]} {
				if _, err := s.check(damaged); err == nil {
					t.Errorf("damage at byte %d of %s went unnoticed", i, name)
				}
			}
		}
	}
}

func TestANewerVersionIsRefusedByName(t *testing.T) {
	for name, s := range samples {
		newer := slices.Clone(s.encoded)
		newer[len(recordFormat.magic)] = 9
		if _, err := s.check(newer); !errors.Is(err, ErrNewer) || !strings.Contains(err.Error(), "version 9") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
