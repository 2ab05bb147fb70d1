package streams

import (
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// NoReply is the fault of a message that needs a subscriber's reply, and has had none so far. It is
// compared by its address.
var NoReply = model.NewFault(problem.Undeliverable, "no subscriber has replied")
