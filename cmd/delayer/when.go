package main

import (
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

const zoneHelp = "IANA time zone for a time with no offset"

var errNoDueTime = errors.New("no due time; add --in, such as --in 15m, or --at")

// whenFlags are a due time. They stay text, so that they read exactly as the headers do.
type whenFlags struct{ api.When }

func (w *whenFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&w.In, "in", "", "delay, such as 15m, 2d or PT15M")
	flags.StringVar(&w.At, "at", "", "due time, such as 2027-03-04T15:00:00Z")
	flags.StringVar(&w.TimeZone, "zone", "", zoneHelp)
}

func (w *whenFlags) given() bool { return w.In != "" || w.At != "" }

// due reads the flags as the sidecar would.
func (w *whenFlags) due(now time.Time) (time.Time, error) {
	if !w.given() {
		return time.Time{}, errNoDueTime
	}
	h := nats.Header{}
	w.AddTo(h)
	command, refusal := header.Parse(h, false, now)
	if refusal != nil {
		return time.Time{}, refusal
	}
	return command.Due, nil
}

// resolve leaves a delay as one, so that it counts by the broker's clock.
func (w *whenFlags) resolve() (client.When, error) {
	now := time.Now()
	due, err := w.due(now)
	if w.In != "" {
		return client.In(due.Sub(now)), err
	}
	return client.At(due), err
}
