package tracker

import (
	"slices"
	"strconv"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/internal/wire/reading"
)

// This file makes sure that a message of a user's stream applies once, however often it reaches the log.
//
//	The entry is         It applies if
//	the server's copy    its sequence is above the partition's mark for that reading.
//	a fetched message    its sequence is within the reading's boundary, and it was not fetched before.
//
// A boundary raises the mark. So once it is in the log, the sidecar knows which messages within it will never
// apply as copies, and it fetches only those.

// sourceVerdict is what the sources make of an entry.
type sourceVerdict struct {
	sourced model.Sourced
	// ignore is set if the entry asks for nothing.
	ignore  bool
	refusal *problem.Error
	// tooLarge is set if the entry stands for a message that did not fit in the log. leftIn says where that is.
	tooLarge *problem.Error
	leftIn   string
	// defaults is nil unless the entry is taken from a reading.
	defaults *model.SourceDefaults
}

// admitSourced decides whether an entry from a source applies, and gives it the source's defaults. It
// leaves any other entry alone.
func (p *Partition) admitSourced(raw *model.RawEntry) sourceVerdict {
	if copied, isCopy := reading.CopyOf(raw.Header); isCopy {
		if p.sources.Version == 0 && p.Level().TakesEveryCopy() || copied.IsOperators(p.config.Names) {
			return p.admitWithoutReading(raw)
		}
		return p.admitCopy(raw, &copied)
	}
	if fetched, isFetched := reading.FetchedOf(raw.Header); isFetched && p.sources.Version > 0 {
		return p.admitFetched(raw, fetched)
	}
	return sourceVerdict{}
}

// admitWithoutReading admits a copy as the first release did, which kept no position.
func (p *Partition) admitWithoutReading(raw *model.RawEntry) sourceVerdict {
	// That release went by the header's first value.
	copied, _ := reading.CopyOf(map[string][]string{header.StreamSource: raw.Header[header.StreamSource][:1]})
	i := slices.IndexFunc(p.sources.Defaults, func(defaults model.SourceDefaults) bool {
		return defaults.Stream == copied.Name.Stream && defaults.Filter == copied.Name.Filters
	})
	if i < 0 {
		return sourceVerdict{}
	}
	return sourceVerdict{refusal: reading.AddDefaults(p.Level(), raw.Header, raw.Body, &p.sources.Defaults[i])}
}

func (p *Partition) admitCopy(raw *model.RawEntry, copied *reading.Copy) sourceVerdict {
	for i := range p.sources.Readings {
		position := &p.sources.Readings[i]
		if !copied.IsOf(&position.Name) || copied.Seq <= position.Mark {
			continue
		}
		sourced := model.Sourced{Seq: copied.Seq, Reading: i}
		if !reading.Wants(position.Takes, position.Skips, copied.Subject, copied.Seq) {
			return sourceVerdict{sourced: sourced, ignore: true}
		}
		return take(raw, sourced, &position.Defaults)
	}
	return sourceVerdict{ignore: true}
}

func (p *Partition) admitFetched(raw *model.RawEntry, fetched reading.Fetched) sourceVerdict {
	delete(raw.Header, header.Fetched)
	i := slices.IndexFunc(p.sources.Readings, func(r model.ReadingPosition) bool { return r.Token == fetched.Token })
	if i < 0 {
		return sourceVerdict{ignore: true}
	}
	position := &p.sources.Readings[i]
	_, isRepeat := slices.BinarySearch(position.Fetched, fetched.Seq)
	if isRepeat || fetched.Seq <= position.Checked || fetched.Seq > position.Boundary {
		return sourceVerdict{ignore: true}
	}

	verdict := take(raw, model.Sourced{Seq: fetched.Seq, Reading: i, Fetched: true}, &position.Defaults)
	if fetched.TooLarge > 0 {
		stream, seq := position.Name.Stream, strconv.FormatUint(fetched.Seq, 10)
		verdict.tooLarge = problem.Refuse(problem.TooLarge, problem.LeftInSource,
			stream, seq, strconv.FormatUint(fetched.TooLarge, 10))
		verdict.leftIn = stream + " " + seq
	}
	return verdict
}

// take gives a message that has not applied before the defaults of its source.
func take(raw *model.RawEntry, sourced model.Sourced, defaults *model.SourceDefaults) sourceVerdict {
	if reading.IsDeleteMarker(raw.Header) {
		return sourceVerdict{sourced: sourced, ignore: true}
	}
	loop := reading.NotePassage(raw.Header, defaults)
	refusal := reading.AddDefaults(level.Current, raw.Header, raw.Body, defaults)
	if loop != nil {
		refusal = loop
	}
	return sourceVerdict{sourced: sourced, refusal: refusal, defaults: defaults}
}

// overrule returns the refusal of an entry, given what its headers ask for and what is wrong with them.
func (v *sourceVerdict) overrule(h map[string][]string, command *header.Command, refusal *problem.Error) *problem.Error {
	if v.refusal != nil {
		refusal = v.refusal
	} else if v.defaults != nil && refusal != nil {
		// The source's publishers cannot be told to add a header.
		if reason, _ := refusal.Reason(); reason == problem.NoDueTime {
			refusal = problem.Refuse(problem.NoSchedule, problem.SourceLacksDelay, v.defaults.Label())
		}
	}
	// A cancel or a move works without its body.
	if v.tooLarge != nil && (refusal != nil || command.Schedules()) {
		h[header.LeftIn] = []string{v.leftIn}
		return v.tooLarge
	}
	return refusal
}

// noteSourced remembers that a message of a user's stream has applied.
func (p *Partition) noteSourced(sourced model.Sourced) {
	position := &p.sources.Readings[sourced.Reading]
	if !sourced.Fetched {
		position.Mark = sourced.Seq
		return
	}
	i, _ := slices.BinarySearch(position.Fetched, sourced.Seq)
	position.Fetched = slices.Insert(position.Fetched, i, sourced.Seq)
}

// setReadings replaces the readings. A reading that the partition has already keeps its position.
func (p *Partition) setReadings(version uint64, readings []model.Reading) {
	if version <= p.sources.Version {
		return // The command is a repeat, or comes from an instance that was held up.
	}
	var positions []model.ReadingPosition
	for _, r := range readings {
		position := model.ReadingPosition{Reading: r, Mark: r.Boundary}
		for _, previous := range p.sources.Readings {
			if !continues(r.Name, previous.Name) {
				continue
			}
			position.Mark = max(position.Mark, previous.Mark)
			position.Checked = max(position.Checked, previous.Checked)
			firstUnchecked, _ := slices.BinarySearch(previous.Fetched, position.Checked+1)
			position.Fetched = append([]uint64(nil), previous.Fetched[firstUnchecked:]...)
		}
		positions = append(positions, position)
	}
	p.sources = model.Sources{Version: version, Readings: positions}
}

// continues reports whether two names are of one reading. The stream's identity may have become known since.
func continues(name, previous model.ReadingName) bool {
	if previous.Identity == "" {
		previous.Identity = name.Identity
	}
	return name == previous
}

// setSourceDefaults applies the command with which the first release set its sources.
func (p *Partition) setSourceDefaults(command *model.AdminCommand) {
	if p.sources.Version == 0 && !p.Level().Overrules(command.Level) {
		p.sources.Defaults = command.Sources
	}
}

// cloneSources returns a copy that later entries do not change.
func cloneSources(sources model.Sources) model.Sources {
	sources.Readings = slices.Clone(sources.Readings)
	for i := range sources.Readings {
		sources.Readings[i].Fetched = slices.Clone(sources.Readings[i].Fetched)
	}
	return sources
}
