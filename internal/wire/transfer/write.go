package transfer

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/tracker"
)

// Writer writes one export. It is whole only after End.
type Writer struct {
	out     *bufio.Writer
	encoder *json.Encoder
	count   int
}

// NewWriter begins an export of the named deployment.
func NewWriter(to io.Writer, name string, now time.Time) (*Writer, error) {
	w := &Writer{out: bufio.NewWriterSize(to, 64<<10)}
	w.encoder = json.NewEncoder(w.out)
	w.encoder.SetEscapeHTML(false)
	return w, w.encoder.Encode(frame{Format: new(format), Name: name, Time: now.UTC().Format(time.RFC3339)})
}

// Write adds a message.
func (w *Writer) Write(m *tracker.Message, content *codec.Body) error {
	l := line{
		Subject: text(m.Subject), ID: text(m.PortableID()), Due: timeText(m.FirstDue()), Expires: durationText(m.Expires),
		Delivery:  [...]text{header.Stream: "stream", header.Core: "core"}[m.Mode],
		Scheduled: timeText(m.Stored), Releasing: m.State == tracker.Releasing, Lost: content.Lost,
	}
	for _, tag := range m.Tags {
		l.Tags = append(l.Tags, text(tag))
	}
	if s := m.Series; s != nil {
		l.Cron, l.TimeZone, l.Missed = text(s.Cron), text(s.Zone), text(s.Missed.String())
		if l.Until, l.Jitter, l.Run = timeText(s.Until), durationText(s.Jitter), timeText(s.Tick); s.Left > 0 {
			l.Count = json.Number(strconv.FormatUint(s.Left, 10))
		}
	}
	l.setHeaders(content.Header)
	if isText(content.Data) {
		l.Body = body(content.Data)
	} else {
		l.BodyBase64 = content.Data
	}
	w.count++
	return w.encoder.Encode(&l)
}

// End writes the last line.
func (w *Writer) End() error {
	if err := w.encoder.Encode(frame{Count: &w.count}); err != nil {
		return err
	}
	return w.out.Flush()
}

// setHeaders keeps the values of one name together, and so in their order.
func (l *line) setHeaders(packed string) {
	if packed == "" {
		return
	}
	l.Headers, l.HeadersBase64 = map[string]texts{}, map[string][][]byte{}
	for name, value := range header.Unpack(packed) {
		l.Headers[name] = append(l.Headers[name], text(value))
	}
	for name, values := range l.Headers {
		if slices.ContainsFunc(values, func(value text) bool { return !isText([]byte(value)) }) {
			for _, value := range values {
				l.HeadersBase64[name] = append(l.HeadersBase64[name], []byte(value))
			}
			delete(l.Headers, name)
		}
	}
}

// isText is false for what JSON would change, or spell in six bytes for one.
func isText(data []byte) bool {
	return utf8.Valid(data) && !bytes.ContainsFunc(data, func(r rune) bool { return r < ' ' && r != '\t' && r != '\n' && r != '\r' })
}

func timeText(nanos int64) text {
	if nanos == 0 {
		return ""
	}
	return text(time.Unix(0, nanos).UTC().Format(time.RFC3339Nano))
}

func durationText(nanos int64) text {
	if nanos == 0 {
		return ""
	}
	return text(time.Duration(nanos).String())
}
