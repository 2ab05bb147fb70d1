package transfer

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// Writer writes one export. One goroutine calls NewWriter, WriteControl for each control, WritePage for
// each page of messages, and then End. Without End, a Reader reports the export as incomplete.
type Writer struct {
	out      *bufio.Writer
	encoder  *json.Encoder
	format   int
	messages int
	controls int
}

// NewWriter writes the first line of an export of the named deployment.
func NewWriter(to io.Writer, format int, name string, now time.Time) (*Writer, error) {
	out := bufio.NewWriterSize(to, 64<<10)
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	first := frame{Format: &format, Name: name, Time: now.UTC().Format(time.RFC3339)}
	if err := encoder.Encode(first); err != nil {
		return nil, err
	}
	return &Writer{out: out, encoder: encoder, format: format}, nil
}

// WriteControl writes a control as one line. FirstFormat has no such lines.
func (w *Writer) WriteControl(control *api.Control) error {
	w.controls++
	return w.encoder.Encode(control)
}

// WritePage writes each message of a page as one line.
func (w *Writer) WritePage(page *codec.ExportPage) error {
	for i := range page.Messages {
		message := &page.Messages[i]
		l := lineOf(message, &page.Bodies[i])
		if w.format != FirstFormat {
			_, l.Spared = slices.BinarySearch(page.Spared, message.Seq)
		} else {
			l.suitFirstFormat()
		}
		w.messages++
		if err := w.encoder.Encode(&l); err != nil {
			return err
		}
	}
	return nil
}

// End writes the last line, and flushes the output.
func (w *Writer) End() error {
	if err := w.encoder.Encode(frame{Count: &w.messages, Controls: w.controls}); err != nil {
		return err
	}
	return w.out.Flush()
}

func lineOf(message *model.Message, content *codec.Body) line {
	l := line{
		Subject:   text(message.Subject),
		ID:        text(message.PortableID()),
		Due:       timeText(message.FirstDue()),
		Expires:   durationText(message.Expires),
		Scheduled: timeText(message.Stored),
		Releasing: message.State == model.Releasing,
		Lost:      content.Lost,
	}
	if mode := header.Mode(message.Mode); mode != header.Auto {
		l.Delivery = text(mode.String())
	}
	for _, tag := range message.Tags {
		l.Tags = append(l.Tags, text(tag))
	}
	if message.Series != nil {
		l.setSeries(message.Series)
	}
	if message.Debounce != nil {
		l.MaxWait = durationText(message.Debounce.MaxWait)
		l.WaitingSince = timeText(message.Debounce.Since)
	}
	if message.RetryOf != nil {
		l.Attempt = json.Number(strconv.FormatUint(uint64(message.Attempt()), 10))
		l.RetryOf = text(message.RetryOf.Delivery())
	}
	l.setHeaders(content.Header)
	if isText(content.Data) {
		l.Body = body(content.Data)
	} else {
		l.BodyBase64 = content.Data
	}
	return l
}

// suitFirstFormat takes out what the first release's import would refuse.
func (l *line) suitFirstFormat() {
	if string(l.Delivery) == header.Reply.String() {
		// This is the nearest mode that the first release has.
		l.Delivery = text(header.Core.String())
	}
	l.MaxWait = ""
	l.WaitingSince = ""
	l.Attempt = ""
	l.RetryOf = ""
	maps.DeleteFunc(l.Headers, func(name string, _ texts) bool { return header.IsForTarget(name) })
}

func (l *line) setSeries(series *model.Series) {
	l.Cron = text(series.Cron)
	l.TimeZone = text(series.Zone)
	l.Missed = text(series.Missed.String())
	l.Until = timeText(series.Until)
	l.Jitter = durationText(series.Jitter)
	l.Run = timeText(series.Tick)
	if series.Left > 0 {
		l.Count = json.Number(strconv.FormatUint(series.Left, 10))
	}
}

// setHeaders unpacks a message's headers into the line. If any value of a header is not text, all
// values of that header go into HeadersBase64, so that they stay in order.
func (l *line) setHeaders(packed string) {
	if packed == "" {
		return
	}
	l.Headers = map[string]texts{}
	l.HeadersBase64 = map[string][][]byte{}
	for name, value := range header.Unpack(packed) {
		l.Headers[name] = append(l.Headers[name], text(value))
	}
	for name, values := range l.Headers {
		hasBinary := slices.ContainsFunc(values, func(value text) bool { return !isText([]byte(value)) })
		if !hasBinary {
			continue
		}
		for _, value := range values {
			l.HeadersBase64[name] = append(l.HeadersBase64[name], []byte(value))
		}
		delete(l.Headers, name)
	}
}

// isText reports whether data suits a JSON string. JSON would replace invalid UTF-8, and would take
// six bytes for most control characters.
func isText(data []byte) bool {
	return utf8.Valid(data) && !bytes.ContainsFunc(data, needsLongEscape)
}

func needsLongEscape(r rune) bool {
	return r < ' ' && r != '\t' && r != '\n' && r != '\r'
}

// timeText formats Unix nanoseconds. Zero gives "", which leaves the field out.
func timeText(nanos int64) text {
	if nanos == 0 {
		return ""
	}
	return text(time.Unix(0, nanos).UTC().Format(time.RFC3339Nano))
}

// durationText formats a duration in nanoseconds. Zero gives "", which leaves the field out.
func durationText(nanos int64) text {
	if nanos == 0 {
		return ""
	}
	return text(time.Duration(nanos).String())
}
