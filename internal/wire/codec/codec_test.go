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

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

var writeFixtures = flag.Bool("write-fixtures", false, "store the fixtures that are not there yet")

// These values set every field, and are what the fixtures in testdata decode to.
var (
	fault = model.NewFault("c", "é")
	// reasoned is a fault that only version 2 can store.
	reasoned = &model.Fault{Code: "c", Reason: 7, Args: []string{"é", ""}}
	claim    = model.Claim{
		Level: level.One,
		Owner: "one",
		Settings: model.Settings{
			History:      5,
			HistoryLimit: 6,
			IndexLimit:   8,
			RetryFor:     7,
			AllowTargets: []string{"a.>", "b"},
		},
	}
	series = &model.Series{
		Cron:          "@daily",
		Zone:          "Asia/Tokyo",
		Missed:        2,
		Until:         1 << 62,
		Jitter:        3,
		Tick:          4,
		Left:          5,
		Behind:        6,
		DeadLettering: true,
	}
	fullRow = model.Row{
		Message: model.Message{
			Content: model.Content{
				ID:      "x",
				Tags:    []string{"red", "blue"},
				Expires: 9,
				Size:    10,
				Mode:    2,
				Series:  series,
			},
			Subject:      "a.b",
			Seq:          11,
			Stored:       1 << 60,
			Due:          1 << 61,
			DeferredFrom: 13,
			FailingSince: 14,
			State:        model.Dead,
			MaybeSent:    true,
			Fault:        fault,
		},
		Superseded:   true,
		UnresolvedBy: 12,
	}
	bareRow     = model.Row{Message: model.Message{Subject: "a.b", Seq: 1 << 40, State: model.Pending}}
	segmentRows = []SegmentRow{{Row: fullRow, Page: 3}, {Row: bareRow, Ordinal: 1, Page: 3}}
	sources     = []model.SourceDefaults{{Stream: "ORDERS", Filter: "a.*", Delay: "15m", IDHeader: "Order"}}
	bodies      = []Body{
		{Seq: 11, Header: "Mine:1\n", Data: []byte{0, 255}},
		{Seq: 1 << 40, Header: "a page", Data: []byte{}, Lost: true},
	}

	record = &model.Record{
		Epoch:      3,
		Claim:      &claim,
		Resolves:   []model.Resolve{{Seq: 90, Entry: 91, Due: 1 << 60, AfterTick: 5}},
		Settles:    []model.Settle{{Seq: 1 << 40}, {Seq: 2, Outcome: model.Rejected, Fault: fault}},
		Barrier:    1 << 61,
		Processors: 4,
		Releases:   []model.Release{{Seq: 8, Verdict: model.Wait, Until: 1 << 60}, {Seq: 7}},
	}
	adminCommand = &model.AdminCommand{
		Level:   level.One,
		Kind:    model.MoveEach,
		Pattern: "a.>",
		Seqs:    []uint64{3, 1 << 40},
		Due:     1 << 60,
		Jitter:  4,
		Sources: sources,
	}
	manifest = Manifest{
		File: "7-abc-3", Position: 90, Timestamp: 1 << 60, LastRecord: 80, Break: 5, Empty: true,
		Level: level.One,
	}
	head = model.SnapshotHead{
		Now:        1 << 60,
		Applied:    90,
		LastRecord: 80,
		Epoch:      3,
		Claim:      claim,
		ClaimedAt:  4,
		Forgotten:  2,
		Ended:      model.StateCounts{model.Delivered: 1, 2, 3, 4, 5, 6},
		InFlight: []model.InFlight{
			{Seq: 11, ReleasedAt: 7, Postponed: []model.PostponedAction{{Kind: 2, Answer: 1, Due: 5, UnresolvedBy: 6}}},
			{Seq: 12},
		},
		OpenAnswers: []model.Answer{{Ask: "who", Done: 1, TooLate: 2, Message: fullRow.Message, Refusal: fault}},
		Backoffs:    []model.Backoff{{Subject: "a.b", Since: 1, Last: 2, NotBefore: 3, Reason: "full"}, {Reason: "full"}},
		Pauses:      []model.Pause{{Pattern: "a.>", Since: 8}},
		Sources:     model.Sources{Defaults: sources},
	}
	contents = &Contents{
		Head: head,
		Segments: []Segment{
			{File: "7-abc-1", Pages: 4, Rows: 2, Bytes: 10, Position: 70, Gone: []byte{2}, Changed: []model.Row{fullRow}},
		},
		History:    []HistoryPage{{File: "7-abc-2", First: 1, Next: 21, Until: 1 << 59}},
		Holds:      "5-def-1",
		HoldsUntil: 1 << 61,
	}
	finalStates = []model.FinalState{
		{
			Subject:    "a.b",
			ID:         "x",
			Seq:        11,
			Due:        1 << 60,
			At:         1 << 61,
			State:      model.Dead,
			MaybeSent:  true,
			Named:      true,
			EndsSeries: true,
			Fault:      fault,
		},
		{Subject: "a.b", Seq: 3, Stored: 1 << 59, State: model.Delivered},
	}
	holds      = []model.Hold{{Subject: "a.b", Text: "x", Until: 1 << 60}, {Text: "red", IsTag: true, Until: 1 << 61}}
	exportPage = &ExportPage{
		Messages: []model.Message{fullRow.Message, bareRow.Message},
		Bodies:   bodies,
		Position: 90,
		Next:     12,
	}
	importBatch = &ImportBatch{
		DryRun:   true,
		Receipt:  "r",
		Messages: []Import{{Target: "a.b", Header: "Mine:1\n", Data: []byte{0, 255}}},
	}
)

// edited returns a changed copy of a value.
func edited[T any](value T, edit func(*T)) *T {
	edit(&value)
	return &value
}

// These are the values above, with what only version 2 can store.
var (
	record2 = edited(*record, func(r *model.Record) {
		r.RemovesCancelled = true
		r.Releases = []model.Release{{Seq: 8, Verdict: model.SetAsideAndWait}, {Seq: 7}}
		r.Refunds = []model.Refund{{Limit: 1 << 63, Key: 5, At: 1 << 59}}
		r.Spends = []model.Spend{{Rate: rate, Key: 1<<64 - 1, From: 1 << 60, CatchUp: 6, Seqs: []uint64{7, 3}}}
		r.Claim = edited(claim, func(c *model.Claim) { c.Level = level.Current })
		r.Settles = []model.Settle{{Seq: 2, Outcome: model.Rejected, Fault: reasoned}}
	})
	exportPage2   = edited(*exportPage, func(p *ExportPage) { p.Spared = []uint64{3} })
	adminCommand2 = edited(*adminCommand, func(c *model.AdminCommand) { c.Level = level.Current })
	manifest2     = *edited(manifest, func(m *Manifest) { m.Level = level.Current })
	finalStates2  = append(slices.Clone(finalStates), model.FinalState{Seq: 4, ID: "y", State: model.Dead, Fault: reasoned})
)

var (
	reading = model.Reading{
		Name: model.ReadingName{Stream: "ORDERS", Filters: "a.*\f_delayer_7", Destinations: "delay.b\f>", Identity: "abc"},
		Defaults: model.SourceDefaults{
			Stream: "ORDERS", Filter: "a.*", Delay: "15m", IDHeader: "Order", IDField: "order.id", Cancel: true, Hold: "1h",
		},
		Token:    "secret",
		Takes:    []model.Span{{Filter: "a.*", After: 3, UpTo: 1<<64 - 1}},
		Skips:    []model.Span{{Filter: "a.x", After: 4, UpTo: 9}},
		Boundary: 20,
		Checked:  10,
	}
	setReadings = &model.AdminCommand{
		Level: level.Current, Kind: model.SetReadings, Version: 7, Readings: []model.Reading{reading},
	}
	contents2 = edited(*contents, func(c *Contents) {
		c.Cancels = []CancelPage{{File: "7-abc-4", Position: 88, Since: 1 << 58, Until: 1 << 59}}
		c.Head.TagCancels = []model.TagCancel{{Subject: "a.b", Tag: "red", Seq: 85}}
		c.History = []HistoryPage{{File: "7-abc-2", First: 1, Next: 21, Until: 1 << 59, HasRetries: true}}
		c.Head.NextCancelled = 12
		c.Head.PassBegan = 86
		c.Head.Spent = []model.SpentKeys{{Rate: rate, Keys: []model.SpentKey{
			{Key: 5, Spent: model.Spent{At: 1 << 59, Until: 1 << 60}},
			{Key: 1<<64 - 1, Spent: model.Spent{At: 2, Until: 1}},
		}}}
		c.Segments = slices.Clone(c.Segments)
		c.Segments[0].Changed = []model.Row{fullRow, *edited(bareRow, func(r *model.Row) { r.SetAside = true })}
		c.Head.Sources.Version = 7
		c.Head.Sources.Readings = []model.ReadingPosition{{Reading: reading, Mark: 30, Fetched: []uint64{11, 19}}}
	})
)

var rate = model.Rate{Limit: 1 << 63, Interval: 1 << 30, Burst: 4}

var cancels = []model.CancelResult{
	{Subject: "a.b", ID: "x", Seq: 11, Result: model.TooLate, By: model.ByTag, Position: 80, At: 1 << 58},
	{Subject: "a.b", ID: "y", By: model.ByID, Position: 88, At: 1 << 59},
}

var (
	debouncedRows = []SegmentRow{{Page: 3, Row: *edited(bareRow, func(r *model.Row) {
		r.Debounce = &model.Debounce{MaxWait: 1 << 36, Since: 1 << 57, Leading: 9}
	})}}
	debouncedReadings = edited(*setReadings, func(c *model.AdminCommand) {
		c.Readings = []model.Reading{*edited(reading, func(r *model.Reading) { r.Defaults.MaxWait = "5m" })}
	})
)

var (
	failure     = &header.Failure{Attempt: 3, Digest: 1<<32 - 1, Body: 7, Due: 1 << 59}
	retryKeys   = append(model.RetryKeys(retryStates), 1<<64-1)
	retryRows   = []SegmentRow{{Row: *edited(fullRow, func(r *model.Row) { r.RetryOf = failure })}}
	retryStates = []model.FinalState{{Seq: 9, ID: "#4", Due: 1 << 60, State: model.Delivered, Named: true, RetryOf: failure}}
)

var exportPage1 = edited(*exportPage, func(p *ExportPage) { p.IsFirstVersion = true })

// oldSamples has a sample of each version that is read and no longer written.
var oldSamples = map[string]sample{
	"record-1":   sampleOf(record, EncodeRecord, DecodeRecord),
	"order-1":    sampleOf(adminCommand, EncodeAdminCommand, DecodeAdminCommand),
	"manifest-1": sampleOf(manifest, encodeManifest, DecodeManifest),
	"contents-1": sampleOf(contents, EncodeContents, DecodeContents),
	"index-1":    sampleOf(segmentRows, EncodeIndex, decodeIndex),
	"bodies-1":   sampleOf(bodies, encodeBodyPage, decodeBodyPage),
	"endings-1":  sampleOf(finalStates, EncodeHistory, decodeHistory),
	"exported-1": sampleOf(exportPage1, EncodeExportPage, DecodeExportPage),
	"holds-1":    sampleOf(holds, EncodeHolds, DecodeHolds),
}

// samples has one sample of each format as it is written now, under the name of its fixture.
var samples = map[string]sample{
	"record-2":            sampleOf(record2, EncodeRecord, DecodeRecord),
	"order-2":             sampleOf(adminCommand2, EncodeAdminCommand, DecodeAdminCommand),
	"manifest-2":          sampleOf(manifest2, encodeManifest, DecodeManifest),
	"readings-2":          sampleOf(setReadings, EncodeAdminCommand, DecodeAdminCommand),
	"contents-2":          sampleOf(contents2, EncodeContents, DecodeContents),
	"index-2":             sampleOf(segmentRows, EncodeIndex, decodeIndex),
	"bodies-2":            sampleOf(bodies, encodeBodyPage, decodeBodyPage),
	"endings-2":           sampleOf(finalStates2, EncodeHistory, decodeHistory),
	"holds-2":             sampleOf(holds, EncodeHolds, DecodeHolds),
	"exported-2":          sampleOf(exportPage2, EncodeExportPage, DecodeExportPage),
	"cancels-1":           sampleOf(cancels, EncodeCancels, DecodeCancels),
	"max-wait-index-2":    sampleOf(debouncedRows, EncodeIndex, decodeIndex),
	"max-wait-readings-2": sampleOf(debouncedReadings, EncodeAdminCommand, DecodeAdminCommand),
	"retry-keys-1":        sampleOf(retryKeys, EncodeRetryKeys, DecodeRetryKeys),
	"retry-index-2":       sampleOf(retryRows, EncodeIndex, decodeIndex),
	"retry-endings-2":     sampleOf(retryStates, EncodeHistory, decodeHistory),
	"imports-1":           sampleOf(importBatch, EncodeImportBatch, DecodeImportBatch),
}

// sample is a value that has been encoded in one format.
type sample struct {
	encoded []byte
	// decodesToValue decodes data, and reports whether the result equals the value.
	decodesToValue func(data []byte) (same bool, err error)
}

func sampleOf[T any](value T, encode func(T) []byte, decode func([]byte) (T, error)) sample {
	return sample{
		encoded: encode(value),
		decodesToValue: func(data []byte) (bool, error) {
			got, err := decode(data)
			return reflect.DeepEqual(got, value), err
		},
	}
}

func encodeManifest(m Manifest) []byte { return EncodeManifest(&m) }

func decodeIndex(data []byte) ([]SegmentRow, error) { return DecodeIndex(data, nil) }

func encodeBodyPage(bodies []Body) []byte {
	return EncodeBodies(bodies, []*SegmentRow{&segmentRows[0], &segmentRows[1]})
}

// decodeBodyPage returns the page's bodies only if the page also has the expected rows.
func decodeBodyPage(data []byte) ([]Body, error) {
	rows, err := DecodeBodyRows(data, 3)
	if !reflect.DeepEqual(rows, segmentRows) {
		return nil, err
	}
	return DecodeBodies(data)
}

func decodeHistory(data []byte) ([]model.FinalState, error) {
	states, err := DecodeHistory(data)
	if err != nil {
		return nil, err
	}
	var all []model.FinalState
	for state := range states {
		all = append(all, *state)
	}
	return all, nil
}

func TestEachFormatComesBackWholeAsWrittenNowAndAsStored(t *testing.T) {
	for name, s := range samples {
		path := filepath.Join("testdata", name+".bin")
		stored, err := os.ReadFile(path)
		if errors.Is(err, os.ErrNotExist) && *writeFixtures {
			stored = s.encoded
			err = os.WriteFile(path, stored, 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
		for _, data := range [][]byte{s.encoded, stored} {
			if same, err := s.decodesToValue(data); !same || err != nil {
				t.Errorf("%s came back changed (%v)", name, err)
			}
		}
	}
}

func TestEachEarlierVersionIsReadWhole(t *testing.T) {
	for name, s := range oldSamples {
		stored, err := os.ReadFile(filepath.Join("testdata", name+".bin"))
		if err != nil {
			t.Fatal(err)
		}
		if same, err := s.decodesToValue(stored); !same || err != nil {
			t.Errorf("%s came back changed (%v)", name, err)
		}
	}
}

func TestAnyDamageIsNoticed(t *testing.T) {
	for name, s := range samples {
		for i := range s.encoded {
			flipped := slices.Clone(s.encoded)
			flipped[i] ^= 1
			for _, damaged := range [][]byte{flipped, s.encoded[:i]} {
				if _, err := s.decodesToValue(damaged); err == nil {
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
		if _, err := s.decodesToValue(newer); !errors.Is(err, ErrNewer) || !strings.Contains(err.Error(), "version 9") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
