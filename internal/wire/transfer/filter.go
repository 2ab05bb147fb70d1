package transfer

import (
	"hash/maphash"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// ControlFilter chooses the controls that concern the messages of a filtered export. It belongs to one
// goroutine. If Tag is set, call Note for every exported message before the first call of Keeps.
//
// A block or a hold also stops the messages that are yet to come. So with only a pattern, the filter
// keeps whatever can apply to a subject that matches. With a tag, it keeps what names that tag, or the
// ID or another tag of an exported message.
type ControlFilter struct {
	Pattern string
	Tag     string

	// noted has a hash of each ID and each tag of the messages, in a slice because that takes the least
	// memory.
	noted    []uint64
	isSorted bool
}

// Note remembers a message's ID and tags.
func (f *ControlFilter) Note(message *model.Message) {
	f.noted = append(f.noted, hashOfName(message.Subject, message.PortableID()))
	for _, tag := range message.Tags {
		if tag != f.Tag {
			f.noted = append(f.noted, hashOfName("", tag))
		}
	}
}

// Keeps reports whether a control belongs in the export.
func (f *ControlFilter) Keeps(c *api.Control) bool {
	switch {
	case c.Processors != nil || (f.Pattern == ">" && f.Tag == ""):
		return true
	case c.Pause != nil:
		return names.Overlap(f.Pattern, c.Pause.Subject)
	case c.Block != nil:
		return slices.ContainsFunc(blockkey.Readings(c.Block.Key, c.Block.Bytes()), func(t blockkey.Target) bool {
			return f.concerns(t.Subject, t.ID, t.Tag)
		})
	}
	hold := c.AnyHold()
	return f.concerns(hold.Subject, hold.ID, hold.Tag)
}

func (f *ControlFilter) concerns(subject, id, tag string) bool {
	switch {
	case subject != "" && !names.Match(f.Pattern, subject):
		return false
	case f.Tag == "" || tag == f.Tag:
		return true
	case tag != "":
		return f.hasNoted("", tag)
	}
	return f.hasNoted(subject, id) || f.hasNoted(subject, model.SeriesID(id))
}

func (f *ControlFilter) hasNoted(subject, name string) bool {
	if !f.isSorted {
		slices.Sort(f.noted)
		f.isSorted = true
	}
	_, found := slices.BinarySearch(f.noted, hashOfName(subject, name))
	return found
}

// hashOfName hashes an ID with its subject, or a tag with an empty subject.
func hashOfName(subject, name string) uint64 {
	return maphash.Comparable(hashSeed, [2]string{subject, name})
}
