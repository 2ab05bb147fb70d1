package history

import (
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/compact"
)

// Each page has a hash table with open addressing. The table is filled only when a lookup needs it,
// because nobody asks about most final states, and a burst or a restart should not pay for them.

// tableSize is the number of cells in a page's table. A final state has at most three names (its
// default ID, its ID, and either its series' ID or its name as a retry), so the table is never full.
const tableSize = 4 * pageSize

// cell is one element of a page's table. The zero value is an empty cell.
type cell struct {
	// check is the low 16 bits of the name's hash.
	check uint16
	// position is the final state's position on the page, counted from 1.
	position uint16
}

// No ID has a line break, so these two begin names that are no IDs.
const (
	keptIDPrefix = "\n"
	retryPrefix  = "\r"
)

// nameOfID returns the name under which a message is entered for its ID. A default ID that a retry has kept must not
// hide the message with that sequence.
func nameOfID(id string) string {
	if model.IsDefaultID(id) {
		return keptIDPrefix + id
	}
	return id
}

// nameOfRetry returns the name that the copies of one retry share. Other retries may have it too.
func nameOfRetry(id string, failure *header.Failure) string {
	return retryPrefix + strconv.FormatUint(uint64(failure.Attempt), 36) + " " + strconv.FormatInt(failure.Due, 36) + " " + id
}

// hashName hashes a name so that the low two bits differ between the names of one final state. Its
// cell for one name is therefore never mistaken for its cell for another.
func hashName(hasher compact.Hasher, name compact.Name) uint64 {
	const kindBits = 0b11
	hash := hasher.Hash(name)
	if strings.HasPrefix(name.Text, model.DefaultIDPrefix) {
		return hash | kindBits
	}
	if strings.HasPrefix(name.Text, retryPrefix) {
		return hash&^kindBits | 0b10
	}
	// A run's ID has one more @ than the ID of its series.
	parity := uint64(strings.Count(name.Text, "@") % 2)
	return hash&^kindBits | parity
}

// hasName reports whether a lookup of a name should find a final state.
func hasName(final *model.FinalState, name compact.Name) bool {
	switch {
	case name.Subject != final.Subject:
		return false
	case final.Named && name.Text == nameOfID(final.ID):
		return true
	case final.RetryOf != nil && name.Text == nameOfRetry(final.ID, final.RetryOf):
		return true
	case final.EndsSeries && name.Text == model.SeriesID(final.ID):
		return true
	}
	return name.Text == model.DefaultID(final.Seq)
}

// find returns the position of the page's latest final state with the given name.
func (p *page) find(hasher compact.Hasher, name compact.Name, hash uint64) (i int, found bool) {
	p.fillTable(hasher)
	position := p.cellFor(name, hash).position
	return int(position) - 1, position != 0
}

// cellFor returns the cell that holds a name, or else the empty cell that the name would take.
func (p *page) cellFor(name compact.Name, hash uint64) *cell {
	for i := hash >> 16; ; i++ {
		c := &p.cells[i%tableSize]
		if c.position == 0 {
			return c
		}
		if c.check != uint16(hash) {
			continue
		}
		if final := p.unpack(int(c.position) - 1); hasName(&final, name) {
			return c
		}
	}
}

// fillTable enters the final states that have been added since the last lookup.
func (p *page) fillTable(hasher compact.Hasher) {
	if p.cells == nil {
		p.cells = make([]cell, tableSize)
	}
	for ; p.hashed < p.len(); p.hashed++ {
		final := p.unpack(p.hashed)
		p.enter(hasher, p.hashed, final.Subject, model.DefaultID(final.Seq))
		if final.Named {
			p.enter(hasher, p.hashed, final.Subject, nameOfID(final.ID))
		}
		if final.RetryOf != nil {
			p.enterRetry(hasher, p.hashed, &final)
		}
		if final.EndsSeries {
			p.enter(hasher, p.hashed, final.Subject, model.SeriesID(final.ID))
		}
	}
}

// enterRetry enters the retry at position i, and keeps the way to an earlier one with its name.
func (p *page) enterRetry(hasher compact.Hasher, i int, final *model.FinalState) {
	earlier := p.enter(hasher, i, final.Subject, nameOfRetry(final.ID, final.RetryOf))
	if earlier.position == 0 {
		return
	}
	if p.hidden == nil {
		p.hidden = map[int]int{}
	}
	p.hidden[i] = int(earlier.position) - 1
}

// enter makes an ID lead to the final state at position i, in place of any earlier one. It returns the ID's cell as
// it was before.
func (p *page) enter(hasher compact.Hasher, i int, subject, id string) (earlier cell) {
	name := compact.Name{Subject: subject, Text: id}
	hash := hashName(hasher, name)
	c := p.cellFor(name, hash)
	earlier = *c
	*c = cell{check: uint16(hash), position: uint16(i + 1)}
	return earlier
}
