package codec

import "github.com/nats-delayer/delayer/internal/wire/model"

// This file has what admin commands and checkpoints say about sources.

// sourceDefaults writes the fields that format 1 has.
func (w *writer) sourceDefaults(defaults model.SourceDefaults) {
	w.string(defaults.Stream)
	w.string(defaults.Filter)
	w.string(defaults.Delay)
	w.string(defaults.IDHeader)
}

func (r *reader) sourceDefaults() model.SourceDefaults {
	return model.SourceDefaults{
		Stream:   r.string(),
		Filter:   r.string(),
		Delay:    r.string(),
		IDHeader: r.string(),
	}
}

// The bits of a reading's options.
const (
	readingCancels    = 1
	readingHasMaxWait = 2
)

func (w *writer) reading(reading model.Reading) {
	w.sourceDefaults(reading.Defaults)
	w.string(reading.Defaults.IDField)
	var options uint64
	if reading.Defaults.Cancel {
		options |= readingCancels
	}
	if reading.Defaults.MaxWait != "" {
		options |= readingHasMaxWait
	}
	w.uint(options)
	if options&readingHasMaxWait != 0 {
		w.string(reading.Defaults.MaxWait)
	}
	w.string(reading.Defaults.Hold)
	w.string(reading.Name.Filters)
	w.string(reading.Name.Destinations)
	w.string(reading.Name.Identity)
	w.string(reading.Token)
	writeList(w, reading.Takes, w.span)
	writeList(w, reading.Skips, w.span)
	w.uint(reading.Boundary)
	w.uint(reading.Checked)
}

func (r *reader) reading() model.Reading {
	var reading model.Reading
	reading.Defaults = r.sourceDefaults()
	reading.Defaults.IDField = r.string()
	options := r.atMost(readingCancels | readingHasMaxWait)
	reading.Defaults.Cancel = options&readingCancels != 0
	if options&readingHasMaxWait != 0 {
		reading.Defaults.MaxWait = r.string()
	}
	reading.Defaults.Hold = r.string()
	reading.Name = model.ReadingName{
		Stream:       reading.Defaults.Stream,
		Filters:      r.string(),
		Destinations: r.string(),
		Identity:     r.string(),
	}
	reading.Token = r.string()
	reading.Takes = readList(r, r.span)
	reading.Skips = readList(r, r.span)
	reading.Boundary = r.uint()
	reading.Checked = r.uint()
	return reading
}

func (w *writer) span(span model.Span) {
	w.string(span.Filter)
	w.uint(span.After)
	w.uint(span.UpTo)
}

func (r *reader) span() model.Span {
	return model.Span{Filter: r.string(), After: r.uint(), UpTo: r.uint()}
}

func (w *writer) sources(sources *model.Sources) {
	writeList(w, sources.Defaults, w.sourceDefaults)
	w.uint(sources.Version)
	writeList(w, sources.Readings, func(position model.ReadingPosition) {
		w.reading(position.Reading)
		w.uint(position.Mark)
		var seqs deltas[uint64]
		writeList(w, position.Fetched, func(seq uint64) { seqs.write(w, seq) })
	})
}

func (r *reader) sources() model.Sources {
	sources := model.Sources{Defaults: readList(r, r.sourceDefaults)}
	if r.version == firstVersion {
		return sources
	}
	sources.Version = r.uint()
	sources.Readings = readList(r, func() model.ReadingPosition {
		var seqs deltas[uint64]
		return model.ReadingPosition{
			Reading: r.reading(),
			Mark:    r.uint(),
			Fetched: readList(r, func() uint64 { return seqs.read(r) }),
		}
	})
	return sources
}
