package transfer

import (
	"crypto/sha256"
	"encoding/hex"
	"hash/crc32"
	"iter"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
)

const (
	// itemBytes is what a message counts for in a request, besides its own.
	itemBytes = 64
	// usualBatch is how many lines a batch has on average, unless a limit ends it first.
	usualBatch = 1024
)

// Bad is a line that was not imported, and why.
type Bad struct {
	Line  int    `json:"line"`
	Error string `json:"error"`
}

// Batch is the messages of one request, with the bad lines that lay among them.
type Batch struct {
	codec.Imports
	// Lines has each message's. Last is the last line that the batch covers.
	Lines []int
	Last  int
	Bad   []Bad
	// Err, on the last batch, is io.EOF or why the rest was not read.
	Err error
}

// Batches cuts the lines where their IDs say. So a file gives the same batches, with the same
// receipts, each time, and a change to one line leaves the batches after it as they were.
func (r *Reader) Batches() iter.Seq[*Batch] {
	return func(yield func(*Batch) bool) {
		// Half, since what the sidecar asks about them takes more room.
		budget := min(r.rules.MaxPayload, 1<<20) / 2
		batch, digest, bytes := &Batch{}, sha256.New(), 0
		pass := func() bool {
			full := batch
			if r.rules.Again.IsZero() {
				full.Receipt = hex.EncodeToString(digest.Sum(nil)[:16])
			}
			digest.Reset()
			batch, bytes = &Batch{Last: full.Last}, 0
			return yield(full)
		}
		for {
			item, err := r.next()
			if batch.Err = err; err != nil {
				pass()
				return
			}
			size := len(item.Target) + len(item.Header) + len(item.Data) + itemBytes
			if item.Problem == nil && size+itemBytes > r.rules.MaxPayload {
				item.Problem = ErrTooLarge
			}
			if item.Problem != nil {
				batch.Bad, batch.Last = append(batch.Bad, Bad{item.Line, item.Problem.Error()}), item.Line
				if len(batch.Bad) == usualBatch && !pass() {
					return
				}
				continue
			}
			if bytes > 0 && bytes+size > budget && !pass() {
				return
			}
			batch.Messages, batch.Lines, batch.Last, bytes = append(batch.Messages, item.Import), append(batch.Lines, item.Line), item.Line, bytes+size
			digest.Write(item.Text)
			digest.Write([]byte(item.ID + "\n"))
			if (len(batch.Messages) == api.MaxImported || crc32.ChecksumIEEE([]byte(item.Target+item.ID))%usualBatch == 0) && !pass() {
				return
			}
		}
	}
}
