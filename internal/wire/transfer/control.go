package transfer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// lastYear is the last whole year whose times fit in Unix nanoseconds.
const lastYear = 2261

// controlStart matches the beginning of a control's line. No message has such a field.
var controlStart = regexp.MustCompile(`^\{\s*"(?i:processors|pause|block|hold|skipped_run|sent_run)"\s*:\s*\{`)

// controlLine is an api.Control, with values that may be written as people write them.
type controlLine struct {
	Processors *api.File         `json:"processors"`
	Pause      *api.PauseRequest `json:"pause"`
	Block      *blockFields      `json:"block"`
	Hold       *holdFields       `json:"hold"`
	SkippedRun *holdFields       `json:"skipped_run"`
	SentRun    *holdFields       `json:"sent_run"`
}

type blockFields struct {
	Key         text   `json:"key"`
	Value       body   `json:"value"`
	ValueBase64 []byte `json:"value_base64"`
	Until       text   `json:"until"`
}

type holdFields struct {
	Subject text `json:"subject"`
	ID      text `json:"id"`
	Tag     text `json:"tag"`
	Until   text `json:"until"`
}

// parseControl decodes and checks a control's line.
func parseControl(data []byte) (*api.Control, error) {
	if !utf8.Valid(data) {
		return nil, errors.New("it is not UTF-8; save the file as UTF-8")
	}
	var l controlLine
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&l); err != nil {
		return nil, fmt.Errorf("%s; leave the line as the export wrote it",
			problem.Clip(strings.TrimPrefix(err.Error(), "json: "), 120))
	}
	if decoder.InputOffset() != int64(len(data)) {
		return nil, errTextAfterObject
	}

	block, blockErr := l.Block.block()
	hold, holdErr := l.Hold.hold()
	skipped, skippedErr := l.SkippedRun.run()
	sent, sentErr := l.SentRun.run()
	if err := cmp.Or(blockErr, holdErr, skippedErr, sentErr); err != nil {
		return nil, err
	}
	control := &api.Control{
		Processors: l.Processors, Pause: l.Pause, Block: block, Hold: hold, SkippedRun: skipped, SentRun: sent,
	}
	return control, CheckControl(control)
}

func (f *blockFields) block() (*api.ExportedBlock, error) {
	if f == nil {
		return nil, nil
	}
	until, err := parseUntil(f.Until)
	// Only ASCII is trimmed, because a key can end in a no-break space.
	key := strings.Trim(string(f.Key), " \t")
	return &api.ExportedBlock{Key: key, Value: string(f.Value), ValueBase64: f.ValueBase64, Until: until}, err
}

func (f *holdFields) hold() (*api.ExportedHold, error) {
	if f == nil {
		return nil, nil
	}
	until, err := parseUntil(f.Until)
	return &api.ExportedHold{
		Subject: strings.Trim(string(f.Subject), " \t"),
		ID:      header.Trim(string(f.ID)),
		Tag:     header.Trim(string(f.Tag)),
		Until:   until,
	}, err
}

// run is like hold, but spells the ID as delayer spells a run's ID.
func (f *holdFields) run() (*api.ExportedHold, error) {
	hold, err := f.hold()
	if hold == nil {
		return nil, err
	}
	if seriesID, tick, isRun := model.ParseRunID(hold.ID); isRun {
		hold.ID = model.RunID(seriesID, tick)
	}
	return hold, err
}

// parseUntil returns the zero time if the value is empty.
func parseUntil(value text) (time.Time, error) {
	if value == "" {
		return time.Time{}, nil
	}
	until, err := header.ParseTime(string(value), nil)
	if err != nil || until.Year() < 2000 {
		return time.Time{}, fmt.Errorf("until %s: write a time like 2027-03-04T15:00:00Z", problem.Quote(string(value)))
	}
	return until.UTC(), nil
}

// CheckControl returns the reason that a control cannot be imported, or nil. It leaves the text of the
// processors to the deployment.
func CheckControl(c *api.Control) error {
	var counts ControlCounts
	counts.Add(c)
	switch {
	case counts.Total() != 1:
		return errors.New(`give exactly one of "processors", "pause", "block", "hold", "skipped_run" and "sent_run"`)
	case c.Processors != nil:
		return nil
	case c.Pause != nil && !names.IsPattern(c.Pause.Subject):
		return fmt.Errorf("subject %s: use a subject or a pattern, such as orders.>", problem.Quote(c.Pause.Subject))
	case c.Pause != nil:
		return nil
	case c.Block != nil:
		return checkBlock(c.Block)
	case c.Hold != nil:
		return checkHold(c.Hold)
	}
	run := c.AnyHold()
	if !isRunID(run.ID) {
		return fmt.Errorf("id %s: name a run of a series, as in report@2027-03-04T09:00:00Z", problem.Quote(run.ID))
	}
	return checkHold(run)
}

func checkBlock(block *api.ExportedBlock) error {
	if err := blockkey.CheckStorable(block.Key); err != nil {
		return err
	}
	if len(block.Bytes()) > blockkey.MaxValueBytes {
		return fmt.Errorf("the value has %d bytes; use at most %d", len(block.Bytes()), blockkey.MaxValueBytes)
	}
	if len(blockkey.Readings(block.Key, block.Bytes())) == 0 {
		return fmt.Errorf("key %s can match no message; write block.tag.TAG or block.id.ID.SUBJECT",
			problem.Quote(block.Key))
	}
	if target, isDefault := DefaultIDOf(block); isDefault {
		return errDefaultID(target.ID)
	}
	return nil
}

func checkHold(hold *api.ExportedHold) error {
	name := hold.ID + hold.Tag
	switch {
	case (hold.ID == "") == (hold.Tag == ""):
		return errors.New(`give either "id" or "tag"`)
	case len(withoutRunTime(name)) > header.MaxNameBytes || strings.ContainsAny(name, "\r\n") || strings.Contains(hold.Tag, ","):
		return fmt.Errorf("%s: give one ID or one tag, on one line and of up to %d bytes",
			problem.Quote(name), header.MaxNameBytes)
	case strings.HasPrefix(hold.ID, model.DefaultIDPrefix):
		return errDefaultID(hold.ID)
	case hold.Until.IsZero() || hold.Until.Year() > lastYear:
		return fmt.Errorf(`give "until", a time like 2027-03-04T15:00:00Z, up to the year %d`, lastYear)
	case hold.Subject == "" && hold.Tag != "":
		return nil
	case hold.Subject == "":
		return errors.New(`an ID is a name within one subject; add "subject"`)
	}
	if refusal := names.CheckSubject(hold.Subject); refusal != nil {
		return refusal
	}
	return nil
}

func errDefaultID(id string) error {
	return fmt.Errorf("ID %s: a default ID would name another message here; use the ID on the message's line",
		problem.Quote(id))
}

// withoutRunTime returns the series of a run's ID, and any other name as it is.
func withoutRunTime(name string) string {
	if isRunID(name) {
		return model.SeriesID(name)
	}
	return name
}

// isRunID reports whether an ID is spelled exactly as delayer spells a run's.
func isRunID(id string) bool {
	seriesID, tick, isRun := model.ParseRunID(id)
	return isRun && id == model.RunID(seriesID, tick)
}

// DefaultIDOf returns the subject and the default ID that a block names, if it names such an ID.
func DefaultIDOf(block *api.ExportedBlock) (blockkey.Target, bool) {
	for _, target := range blockkey.Readings(block.Key, block.Bytes()) {
		if strings.HasPrefix(target.ID, model.DefaultIDPrefix) {
			return target, true
		}
	}
	return blockkey.Target{}, false
}

// ControlOfHold returns the control for one of a tracker's holds. It reports false for a hold on a
// default ID, which means nothing in another deployment.
func ControlOfHold(hold model.Hold) (api.Control, bool) {
	exported := &api.ExportedHold{Subject: hold.Subject, Until: time.Unix(0, hold.Until).UTC()}
	if hold.IsTag {
		exported.Tag = hold.Text
		return api.Control{Hold: exported}, true
	}
	id, hasPrefix := strings.CutPrefix(hold.Text, model.DefaultIDPrefix)
	exported.ID = id
	switch {
	case hasPrefix:
		return api.Control{SentRun: exported}, isRunID(id) && isRealID(id)
	case isRunID(id):
		return api.Control{SkippedRun: exported}, true
	}
	return api.Control{Hold: exported}, true
}

// HoldOfControl is the reverse of ControlOfHold. The control must have passed CheckControl, and its
// AnyHold must not be nil.
func HoldOfControl(c *api.Control) model.Hold {
	exported := c.AnyHold()
	hold := model.Hold{
		Subject: exported.Subject,
		Text:    exported.ID + exported.Tag,
		IsTag:   exported.Tag != "",
		Until:   exported.Until.UnixNano(),
	}
	if c.SentRun != nil {
		hold.Text = model.DefaultIDPrefix + hold.Text
	}
	return hold
}

// ControlCounts counts controls by their kind.
type ControlCounts struct {
	// Processors counts files of processors, of which an export has at most one.
	Processors  int `json:"processors"`
	Pauses      int `json:"pauses"`
	Blocks      int `json:"blocks"`
	Holds       int `json:"holds"`
	SkippedRuns int `json:"skipped_runs"`
	SentRuns    int `json:"sent_runs"`
}

// Add counts each field of a control that is set.
func (n *ControlCounts) Add(c *api.Control) {
	n.Processors += oneIfSet(c.Processors)
	n.Pauses += oneIfSet(c.Pause)
	n.Blocks += oneIfSet(c.Block)
	n.Holds += oneIfSet(c.Hold)
	n.SkippedRuns += oneIfSet(c.SkippedRun)
	n.SentRuns += oneIfSet(c.SentRun)
}

// Total returns the sum of the counts.
func (n ControlCounts) Total() int {
	return n.Processors + n.Pauses + n.Blocks + n.Holds + n.SkippedRuns + n.SentRuns
}

func oneIfSet[T any](field *T) int {
	if field == nil {
		return 0
	}
	return 1
}
