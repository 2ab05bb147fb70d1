package reading

import (
	"cmp"
	"maps"
	"strings"
	"unicode/utf8"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// AddDefaults changes a message's headers into those that ask for what its source means by the message.
// It returns a refusal if the message lacks an ID that the source requires.
func AddDefaults(inForce level.Level, h map[string][]string, body []byte, defaults *model.SourceDefaults) *problem.Error {
	if defaults.Cancel {
		return makeCancel(h, body, defaults)
	}

	cancels := header.Has(h, header.Cancel) || header.Has(h, header.CancelTag)
	if cancels && !header.Has(h, header.Hold) {
		header.AddGiven(h, header.Hold, defaults.Hold)
	}
	if header.Has(h, header.Move) {
		return nil
	}
	if !header.IsTimedAt(inForce, h) {
		if cancels {
			return nil
		}
		header.AddGiven(h, header.In, defaults.Delay)
	}

	refusal := addID(h, body, defaults)
	// A message that could not have the header itself must not be refused for the default.
	takesMaxWait := defaults.MaxWait != "" && ownID(h) != "" && !header.Has(h, header.Cron) && !header.Has(h, header.Retry)
	if takesMaxWait && !header.Has(h, header.MaxWait) {
		h[header.MaxWait] = []string{defaults.MaxWait}
	}
	return refusal
}

// addID gives a message the ID that its source finds in it, unless it has its own.
func addID(h map[string][]string, body []byte, defaults *model.SourceDefaults) *problem.Error {
	if header.Has(h, header.ID) && (defaults.IDField == "" || ownID(h) != "") {
		return nil
	}
	id, refusal := FindID(h, body, defaults)
	if id != "" {
		header.Remove(h, header.ID)
		h[header.ID] = []string{id}
	}
	if refusal != nil {
		h[header.MissingID] = []string{defaults.Stream}
	}
	return refusal
}

// makeCancel replaces whatever a message asks for with a cancel of its ID.
func makeCancel(h map[string][]string, body []byte, defaults *model.SourceDefaults) *problem.Error {
	id, refusal := FindID(h, body, defaults)
	maps.DeleteFunc(h, func(name string, _ []string) bool { return header.IsOwn(name) })
	if refusal == nil && !isID(id) {
		refusal = problem.Refuse(problem.BadID, problem.CancelLacksID, defaults.Label(), cmp.Or(defaults.IDHeader, header.ID))
	}
	if refusal != nil {
		h[header.FailedCancel] = []string{defaults.Stream}
		return refusal
	}
	h[header.Cancel] = []string{id}
	header.AddGiven(h, header.Hold, defaults.Hold)
	return nil
}

// FindID returns a message's ID from the first of Delayer-Id, the source's header and the source's field
// that has one. It returns a refusal only if the field is needed, and gives no ID.
func FindID(h map[string][]string, body []byte, defaults *model.SourceDefaults) (string, *problem.Error) {
	id := ownID(h)
	if id == "" && defaults.IDHeader != "" {
		id = cleanID(header.Get(h, defaults.IDHeader))
	}
	if id != "" || defaults.IDField == "" {
		return id, nil
	}
	id, reason, found := fieldID(body, defaults.IDField)
	if !found {
		return "", problem.Refuse(problem.BadID, reason, defaults.Label(), defaults.IDField)
	}
	return id, nil
}

// ownID returns a message's Delayer-Id, unless that is the default ID of an earlier delivery.
func ownID(h map[string][]string) string {
	id := header.Trim(header.Get(h, header.ID))
	if strings.HasPrefix(id, model.DefaultIDPrefix) {
		return ""
	}
	return id
}

// isID reports whether admission takes a text as an ID.
func isID(id string) bool {
	return id != "" && len(id) <= header.MaxNameBytes && utf8.ValidString(id) && !strings.ContainsAny(id, "\r\n")
}

// cleanID removes any # from the front of an ID, with which it would be taken for a default ID.
func cleanID(id string) string {
	return header.Trim(strings.TrimLeft(header.Trim(id), model.DefaultIDPrefix))
}
