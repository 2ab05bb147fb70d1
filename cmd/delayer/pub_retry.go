package main

import (
	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

// retryFlags make a message the retry of a delivery. The numbers stay as text, so that the parser of the
// headers checks them.
type retryFlags struct {
	delays, attempt, maxAttempts, reason, failedDue string
}

func (f *retryFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.delays, "retry", "",
		"retry a delivery after these `delays`: a list such as 1s,10s,5m, or 1s..1h to double")
	flags.StringVar(&f.attempt, "attempt", "", "with --retry, the `number` of the attempt that failed, if not the first")
	flags.StringVar(&f.maxAttempts, "max-attempts", "", "with --retry, make a dead letter after this `number` of attempts")
	flags.StringVar(&f.reason, "reason", "", "with --retry, why the attempt failed; a dead letter keeps it")
	flags.StringVar(&f.failedDue, "failed-due", "",
		"with --retry, the delivery's Delayer-Due `time`, which tells it from others with its ID")
}

func (f *retryFlags) addTo(h nats.Header) {
	header.AddGiven(h, header.Retry, f.delays)
	header.AddGiven(h, header.Attempt, f.attempt)
	header.AddGiven(h, header.MaxAttempts, f.maxAttempts)
	header.AddGiven(h, header.Reason, header.ReasonText(f.reason))
	header.AddGiven(h, header.Due, f.failedDue)
}
