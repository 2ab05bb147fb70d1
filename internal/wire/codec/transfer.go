package codec

import "github.com/nats-delayer/delayer/internal/wire/model"

// These two formats are not stored. They pass between the delayer command and a sidecar. They are
// binary because the largest message that the log accepts would exceed the server's max_payload as
// JSON.
var (
	exportPageFormat  = format{magic: "DLYX", version: currentVersion}
	importBatchFormat = format{magic: "DLYN", version: firstVersion}
)

// ExportPage is the reply to one export request: some of a partition's pending messages.
type ExportPage struct {
	// Messages are in the order of their sequences. Bodies has the body of each message, in the
	// same order.
	Messages []model.Message
	Bodies   []Body
	// Position is how far the partition had applied the log.
	Position uint64
	// Next is the sequence from which the next request continues. It is zero on the last page.
	Next uint64
	// IsFirstVersion is set on a page for or from the first release. Such a page has no Spared.
	IsFirstVersion bool
	// Spared has the sequences of the messages that are pending although a hold covers them, in order.
	Spared []uint64
}

// EncodeExportPage returns the body of the reply to an export request.
func EncodeExportPage(page *ExportPage) []byte {
	sizeHint := 32
	for i := range page.Messages {
		sizeHint += page.Messages[i].Size + 32
	}
	w := exportPageFormat.writer(sizeHint)
	if page.IsFirstVersion {
		w.version = firstVersion
	}
	w.uint(page.Position)
	w.uint(page.Next)
	w.count(len(page.Messages))
	var coder rowCoder
	for i := range page.Bodies {
		coder.write(w, &model.Row{Message: page.Messages[i]})
		w.body(&page.Bodies[i])
	}
	if !page.IsFirstVersion {
		writeList(w, page.Spared, w.uint)
	}
	return exportPageFormat.frame(w)
}

// DecodeExportPage decodes what EncodeExportPage returned. The Data of the bodies shares data's
// memory.
func DecodeExportPage(data []byte) (*ExportPage, error) {
	r, err := exportPageFormat.open(data)
	if err != nil {
		return nil, err
	}
	page := &ExportPage{Position: r.uint(), Next: r.uint(), IsFirstVersion: r.version == firstVersion}
	var coder rowCoder
	n := r.length()
	for len(page.Messages) < n && !r.failed {
		message := coder.read(r).Message
		body := r.body(message.Seq)
		page.Messages = append(page.Messages, message)
		page.Bodies = append(page.Bodies, body)
	}
	if !page.IsFirstVersion {
		page.Spared = readList(r, r.uint)
	}
	return page, r.finish()
}

// ImportBatch is one import request: messages to schedule, in order.
type ImportBatch struct {
	DryRun bool
	// Receipt, if it is not empty, identifies the batch. With it, the sidecar recognizes a batch
	// that is imported again even after the history has forgotten the batch's messages.
	Receipt  string
	Messages []Import
}

// Import is a message to import, as a publisher would send it.
type Import struct {
	Target string
	// Header is the headers, as header.Pack returns them.
	Header string
	Data   []byte
}

// EncodeImportBatch returns the body of an import request.
func EncodeImportBatch(batch *ImportBatch) []byte {
	w := importBatchFormat.writer(256 * len(batch.Messages))
	w.flag(batch.DryRun)
	w.string(batch.Receipt)
	writeList(w, batch.Messages, func(message Import) {
		w.string(message.Target)
		w.string(message.Header)
		w.raw(message.Data)
	})
	return importBatchFormat.frame(w)
}

// DecodeImportBatch decodes what EncodeImportBatch returned. The Data of the messages shares data's
// memory.
func DecodeImportBatch(data []byte) (*ImportBatch, error) {
	r, err := importBatchFormat.open(data)
	if err != nil {
		return nil, err
	}
	batch := &ImportBatch{DryRun: r.flag(), Receipt: r.string()}
	batch.Messages = readList(r, func() Import {
		return Import{
			Target: r.string(),
			Header: r.string(),
			Data:   r.raw(),
		}
	})
	return batch, r.finish()
}
