package reading

import (
	"hash/crc32"
	"slices"
	"strconv"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// A delivery may reach a source's stream, through a processor's route, a mapping or a republish. That is
// allowed, because sources can form a chain. So such a delivery lists in Via-Delayer each source that it
// passes, and is refused when it comes to one of them again. Other deliveries get no extra header.

// maxViaBytes keeps the list of the longest chain within the room that the log leaves for a delivery's headers.
const maxViaBytes = 80

// Loops reports whether a message is a delivery that has passed this source before.
func Loops(h map[string][]string, defaults *model.SourceDefaults) bool {
	return len(h[header.Via]) > 0 && isDelivery(h) && slices.Contains(h[header.Via], via(defaults))
}

// NotePassage adds the source to the list of a message that is a delivery. It returns a refusal if the
// message loops. Call it before AddDefaults.
func NotePassage(h map[string][]string, defaults *model.SourceDefaults) *problem.Error {
	switch {
	case defaults.Cancel || !isDelivery(h):
		delete(h, header.Via)
	case Loops(h, defaults):
		return problem.Refuse(problem.SourceLoop, problem.CameBack, defaults.Label())
	default:
		h[header.Via] = append(h[header.Via], via(defaults))
	}
	return nil
}

// isDelivery reports whether a message has the headers that a delivery has. A program that schedules a
// delivery again, on purpose, gives it a due time or takes its Nats-Msg-Id away.
func isDelivery(h map[string][]string) bool {
	return len(h[header.Due]) > 0 && header.IsDeliveryMsgID(header.Get(h, header.MsgID)) && !header.IsTimed(h)
}

func via(defaults *model.SourceDefaults) string {
	name := defaults.Label()
	if len(name) <= maxViaBytes {
		return name
	}
	// The filters of one stream differ, but perhaps only in the part that is cut off.
	return problem.Clip(name, maxViaBytes) + digest(name)
}

func digest(text string) string {
	return strconv.FormatUint(uint64(crc32.ChecksumIEEE([]byte(text))), 36)
}
