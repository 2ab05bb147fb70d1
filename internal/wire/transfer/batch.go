package transfer

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"hash/crc32"
	"iter"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
)

const (
	// messageOverhead is the room that a message takes in a request, in addition to its own bytes.
	messageOverhead = 64
	// averageBatchLines is the average number of lines in a batch that no limit ends early.
	averageBatchLines = 1024
	// maxBatchControls is small, because each block is a write of its own, which may wait for the disk.
	maxBatchControls = 512
	// maxBadPerBatch ends a batch of bad lines, so that the caller gets a chance to give up.
	maxBadPerBatch = 1024
)

// ErrTooLarge is the reason for leaving out a message that the log cannot store.
var ErrTooLarge = errors.New("it is too large: the message, its headers and the headers that an import adds " +
	"must fit in the log's max_msg_size, which is 8 KiB less than the server's max_payload; raise both")

// Bad is a line that was not imported, with the reason.
type Bad struct {
	Line  int    `json:"line"`
	Error string `json:"error"`
}

// Batch is the messages or the controls for one request, with the bad lines that were found among them.
type Batch struct {
	Messages []codec.Import
	// Controls is empty if there are messages. The processors, or a pause, are a batch of their own.
	Controls []api.Control
	// Lines has the line number of each message or control.
	Lines []int
	// Receipt is a digest of the lines. The deployment remembers it, and so recognizes the batch even
	// after it has forgotten the messages. It is empty if Rules.Again is set, and for controls that are
	// not in an export.
	Receipt string
	Bad     []Bad
	// LastLine is the number of the last line that this batch or an earlier batch covers.
	LastLine int
	// Err is set only on the last batch. It is io.EOF, or the reason that the rest was not read.
	Err error
}

// Batches reads the input, and splits it into batches.
//
// Batches of messages end at lines that are chosen by a hash of the subject and the ID, and not after a fixed
// number of lines. So the same file gives the same batches and receipts every time, and adding or
// removing a line leaves the later batches as they were.
func (r *Reader) Batches() iter.Seq[*Batch] {
	return func(yield func(*Batch) bool) {
		builder := newBatchBuilder(r.rules)
		for {
			parsed, err := r.next()
			if err != nil {
				last := builder.finish()
				last.Err = err
				// The error may be about a line that follows a frame or a blank line.
				last.LastLine = max(last.LastLine, r.lineNumber-1)
				yield(last)
				return
			}
			if !builder.hasRoomFor(&parsed) && !yield(builder.finish()) {
				return
			}
			isComplete := builder.add(&parsed)
			if isComplete && !yield(builder.finish()) {
				return
			}
		}
	}
}

// batchBuilder collects lines into one batch after another. For each line, call hasRoomFor and then
// add. Call finish whenever either of them says that the batch has ended.
type batchBuilder struct {
	maxBytes    int
	withReceipt bool

	batch  *Batch
	bytes  int
	digest hash.Hash
	// hasLooseControl is set if the batch has a control that is not in an export.
	hasLooseControl bool
}

func newBatchBuilder(rules Rules) *batchBuilder {
	return &batchBuilder{
		// A batch gets half of the payload, since the sidecar's own requests about it are larger.
		maxBytes:    min(rules.MaxPayload, 1<<20) / 2,
		withReceipt: rules.Again.IsZero(),
		batch:       &Batch{},
		digest:      sha256.New(),
	}
}

// hasRoomFor reports whether a line fits in the current batch. A bad line takes no room, and the
// first good line always fits.
func (b *batchBuilder) hasRoomFor(parsed *parsedLine) bool {
	if parsed.problem != nil || b.bytes == 0 {
		return true
	}
	isControl := parsed.control != nil
	if isControl != (len(b.batch.Controls) > 0) || (isControl && hasOwnVerb(parsed.control)) {
		return false
	}
	return b.bytes+parsed.requestBytes() <= b.maxBytes
}

// hasOwnVerb reports whether a control is imported by another verb than api.ImportControls.
func hasOwnVerb(control *api.Control) bool { return control.Processors != nil || control.Pause != nil }

// add adds a line to the current batch, and reports whether the batch ends with that line.
func (b *batchBuilder) add(parsed *parsedLine) bool {
	batch := b.batch
	batch.LastLine = parsed.number
	if parsed.problem != nil {
		batch.Bad = append(batch.Bad, Bad{Line: parsed.number, Error: parsed.problem.Error()})
		return len(batch.Bad) == maxBadPerBatch
	}

	batch.Lines = append(batch.Lines, parsed.number)
	b.bytes += parsed.requestBytes()
	b.digest.Write(parsed.raw)
	if parsed.control != nil {
		batch.Controls = append(batch.Controls, *parsed.control)
		// The same blocks in another export come with other messages, which they have yet to stop.
		b.digest.Write([]byte(parsed.export))
		b.hasLooseControl = b.hasLooseControl || parsed.export == ""
		return hasOwnVerb(parsed.control) || len(batch.Controls) == maxBatchControls
	}

	batch.Messages = append(batch.Messages, parsed.message)
	b.digest.Write([]byte(parsed.id + "\n"))

	isBoundary := crc32.ChecksumIEEE([]byte(parsed.message.Target+parsed.id))%averageBatchLines == 0
	return isBoundary || len(batch.Messages) == api.MaxImported
}

// finish returns the current batch, and begins the next.
func (b *batchBuilder) finish() *Batch {
	finished := b.batch
	if b.withReceipt && !b.hasLooseControl {
		finished.Receipt = hex.EncodeToString(b.digest.Sum(nil)[:16])
	}
	b.batch = &Batch{LastLine: finished.LastLine}
	b.bytes = 0
	b.hasLooseControl = false
	b.digest.Reset()
	return finished
}
