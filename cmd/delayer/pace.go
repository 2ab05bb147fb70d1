package main

import (
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

// noLimit is the value of a rate that is turned off.
const noLimit = -1

// registerPace adds the flags that set how fast messages leave for core subscribers.
func registerPace(flags *pflag.FlagSet, messages, bytes *int64) {
	*messages = 10_000
	flags.Var(rateFlag{value: messages, amount: countFlag{messages}}, "core-rate",
		"most `messages` a second that the whole deployment sends to core subscribers, or off")
	flags.Var(rateFlag{value: bytes, amount: newSizeFlag(bytes, 8<<20)}, "core-byte-rate",
		"most `bytes` a second that the whole deployment sends to core subscribers, or off")
}

// rateFlag takes an amount for each second, with or without "/s", or the word "off".
type rateFlag struct {
	value *int64
	// amount reads and writes the same value.
	amount pflag.Value
}

func (f rateFlag) Type() string { return "rate" }

func (f rateFlag) String() string {
	if *f.value == noLimit {
		return "off"
	}
	return f.amount.String()
}

func (f rateFlag) Set(text string) error {
	text = strings.ToLower(header.Trim(text))
	if text == "off" {
		*f.value = noLimit
		return nil
	}
	if err := f.amount.Set(strings.TrimSuffix(text, "/s")); err != nil {
		return errors.New(err.Error() + ", or off for no limit")
	}
	return nil
}

// countFlag takes a whole number above zero.
type countFlag struct{ value *int64 }

func (f countFlag) Type() string   { return "number" }
func (f countFlag) String() string { return strconv.FormatInt(*f.value, 10) }

func (f countFlag) Set(text string) error {
	count, err := header.ParseWhole(text)
	if err != nil || count <= 0 {
		return errors.New("write a whole number above zero, such as 500")
	}
	*f.value = count
	return nil
}
