package codec

import "github.com/nats-delayer/delayer/tracker"

// These two pass between a command and a sidecar. In JSON the largest message would not fit.
var (
	exportedFormat = format{magic: "DLYX", version: 1}
	importsFormat  = format{magic: "DLYN", version: 1}
)

// Exported is some of a partition's pending messages, by sequence, each with its body.
type Exported struct {
	Messages []tracker.Message
	Bodies   []Body
	// Position is where in the log the partition was. Next is the sequence to go on from, or zero at the end.
	Position, Next uint64
}

// EncodeExported returns the reply to a request to export.
func EncodeExported(e *Exported) []byte {
	size := 32
	for i := range e.Messages {
		size += e.Messages[i].Size + 32
	}
	w := newWriter(size)
	w.uint(e.Position)
	w.uint(e.Next)
	w.count(len(e.Messages))
	var c rows
	for i, body := range e.Bodies {
		c.write(w, &tracker.Row{Message: e.Messages[i]})
		w.flag(body.Lost)
		w.string(body.Header)
		w.raw(body.Data)
	}
	return exportedFormat.seal(w)
}

// DecodeExported reads what EncodeExported wrote.
func DecodeExported(data []byte) (*Exported, error) {
	r, err := exportedFormat.open(data)
	if err != nil {
		return nil, err
	}
	e := &Exported{Position: r.uint(), Next: r.uint()}
	var c rows
	for left := r.count(); left > 0 && !r.bad; left-- {
		m := c.read(r).Message
		e.Messages, e.Bodies = append(e.Messages, m), append(e.Bodies, Body{Seq: m.Seq, Lost: r.flag(), Header: r.string(), Data: r.raw()})
	}
	return e, r.finish()
}

// Imports is a batch of messages to import, in order.
type Imports struct {
	DryRun bool
	// Receipt, if set, names the batch, so that it is known again once its messages are forgotten.
	Receipt  string
	Messages []Import
}

// Import is a message as a publisher would send it. Header is as header.Pack wrote it.
type Import struct {
	Target, Header string
	Data           []byte
}

// EncodeImports returns a request to import.
func EncodeImports(batch *Imports) []byte {
	w := newWriter(256 * len(batch.Messages))
	w.flag(batch.DryRun)
	w.string(batch.Receipt)
	writeList(w, batch.Messages, func(m Import) {
		w.string(m.Target)
		w.string(m.Header)
		w.raw(m.Data)
	})
	return importsFormat.seal(w)
}

// DecodeImports reads what EncodeImports wrote.
func DecodeImports(data []byte) (*Imports, error) {
	r, err := importsFormat.open(data)
	if err != nil {
		return nil, err
	}
	batch := &Imports{DryRun: r.flag(), Receipt: r.string()}
	batch.Messages = readList(r, func() Import { return Import{Target: r.string(), Header: r.string(), Data: r.raw()} })
	return batch, r.finish()
}
