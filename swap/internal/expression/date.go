package expression

import (
	"time"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

// date implements date(text), date(text, layout) and date(text, layout, zone). With no layout it reads a time
// as Delayer-At does, but of any year. A time that has no offset is in UTC, unless a zone is named.
func date(arguments ...any) (any, error) {
	texts, err := toTexts(arguments)
	if err != nil {
		return nil, failuref("date: %v", err)
	}
	switch len(texts) {
	case 1:
		return readDate(texts[0])
	case 2:
		return header.ParseLayout(texts[1], texts[0], time.UTC)
	case 3:
		zone, err := header.LoadZone(texts[2])
		if err != nil {
			return nil, err
		}
		return header.ParseLayout(texts[1], texts[0], zone)
	}
	return nil, failuref("date takes a time, and then a layout and a zone if they are needed")
}

// readDate also reads a time of day alone, as Expr's own date does. Its year is zero.
func readDate(text string) (time.Time, error) {
	t, err := header.ParseTime(text, time.UTC)
	if err == nil {
		return t, nil
	}
	if clock, clockErr := time.Parse(time.TimeOnly, text); clockErr == nil {
		return clock, nil
	}
	return t, err
}
