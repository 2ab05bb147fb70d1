package transfer

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const (
	// lineFactor times the server's max_payload is the limit on a line's length. JSON can take six
	// bytes to write one.
	lineFactor = 8
	// keptOfLongLine is enough of a line to tell a control from a message, and too little for a frame.
	keptOfLongLine = 18
	// maxFlaws limits the length of Reader.Flaws.
	maxFlaws = 10

	gzipMagic     = "\x1f\x8b"
	byteOrderMark = "\uFEFF"
)

// Rules describe the deployment that will take the messages.
type Rules struct {
	// MaxPayload is the server's max_payload.
	MaxPayload int
	// Allowed returns the reason that the deployment would refuse a target, or nil.
	Allowed func(target string) *problem.Error
	// Again, if set, replaces the time at which each message was scheduled. The deployment then
	// imports a message even if a message with the same ID ended there before this time.
	Again time.Time
}

// Reader reads exports, lines written by hand, or a mixture of both. Call NewReader, range over
// Batches on one goroutine, and then look at Flaws.
type Reader struct {
	// Flaws describes the exports in the input that are incomplete. It is final once a batch has
	// the error io.EOF.
	Flaws []string

	rules  Rules
	parser parser

	in         *bufio.Reader
	buffer     []byte
	lineNumber int
	hasContent bool

	// export is the export that is being read. It is zero outside an export.
	export openExport
}

// openExport describes an export whose first line has been read.
type openExport struct {
	// start is the number of that line, and firstLine is its text.
	start     int
	firstLine string
	format    int
	// messages and controls count the lines since then. The bad lines count as messages.
	messages int
	controls int
}

// NewReader returns a Reader of UTF-8, or of UTF-16 that begins with a byte order mark.
func NewReader(from io.Reader, rules Rules) *Reader {
	decoded := transform.NewReader(from, unicode.BOMOverride(transform.Nop))
	return &Reader{
		rules:  rules,
		parser: parser{rules: rules, unnamed: map[uint64]uint32{}},
		in:     bufio.NewReaderSize(decoded, 64<<10),
	}
}

// next returns the next control, or the next line that is meant to be a message. It returns
// io.EOF at the end of the input. After any other error, the rest cannot be read.
func (r *Reader) next() (parsedLine, error) {
	for {
		data, tooLong, err := r.readLine()
		if errors.Is(err, io.EOF) {
			r.checkEndOfInput()
		}
		if err != nil {
			return parsedLine{}, err
		}
		if len(data) == 0 && !tooLong {
			continue
		}
		r.hasContent = true
		if r.lineNumber == 1 && bytes.HasPrefix(data, []byte(gzipMagic)) {
			return parsedLine{}, errors.New(`the input is compressed; unpack it, as in "gunzip < FILE | delayer import"`)
		}
		isFrame, err := r.handleFrame(data)
		if err != nil {
			return parsedLine{}, err
		}
		if isFrame {
			continue
		}

		return r.parseLine(data, tooLong)
	}
}

// parseLine parses a line that is not a frame. A bad message is left out, and has only a problem. A bad
// control is an error, because the messages after it could be delivered although it would stop them.
func (r *Reader) parseLine(data []byte, tooLong bool) (parsedLine, error) {
	parsed := parsedLine{number: r.lineNumber, raw: data, export: r.export.firstLine}
	isControl := r.export.format != FirstFormat && controlStart.Match(data)
	switch {
	case tooLong:
		parsed.problem = fmt.Errorf(
			"it is longer than %d bytes, which is %d times the server's max_payload; write one message on each line",
			r.maxLineBytes(), lineFactor)
	case isControl:
		parsed.control, parsed.problem = parseControl(data)
	default:
		parsed.problem = r.parser.parse(&parsed)
	}

	amongControls := r.export.format == CurrentFormat && r.export.messages == 0
	if parsed.problem != nil && (isControl || (amongControls && !looksLikeMessage(data))) {
		return parsedLine{}, fmt.Errorf("%w; nothing after this line was imported, "+
			"because it may be meant to stop some of those messages", parsed.problem)
	}
	if isControl {
		r.export.controls++
	} else {
		r.export.messages++
	}
	return parsed, nil
}

// looksLikeMessage reports whether a bad line has a subject of its own, which no control has.
func looksLikeMessage(data []byte) bool {
	var fields struct {
		Subject json.RawMessage `json:"subject"`
	}
	return bytes.HasPrefix(data, []byte(`{"subject"`)) || (json.Unmarshal(data, &fields) == nil && fields.Subject != nil)
}

func (r *Reader) maxLineBytes() int { return lineFactor * r.rules.MaxPayload }

// readLine returns the next line without the white space around it. The data is valid until the
// next call. A line that is too long is read to its end, and only its beginning is returned.
func (r *Reader) readLine() (data []byte, tooLong bool, err error) {
	r.buffer = r.buffer[:0]
	for {
		part, err := r.in.ReadSlice('\n')
		if !tooLong {
			r.buffer = append(r.buffer, part...)
		}
		if len(r.buffer) > r.maxLineBytes() {
			tooLong = true
			r.buffer = r.buffer[:min(keptOfLongLine, r.maxLineBytes())]
		}
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		endsWithoutNewline := errors.Is(err, io.EOF) && (len(r.buffer) > 0 || tooLong)
		if err != nil && !endsWithoutNewline {
			return nil, false, err
		}
		r.lineNumber++
		// If several files were joined, each of them may begin with a byte order mark.
		return bytes.TrimSpace(bytes.TrimPrefix(r.buffer, []byte(byteOrderMark))), tooLong, nil
	}
}

// handleFrame reports whether a line is the first or the last line of an export. If it is, it
// checks that the export is complete.
func (r *Reader) handleFrame(data []byte) (isFrame bool, err error) {
	if !bytes.Contains(data, []byte(frameMark)) {
		return false, nil
	}
	var f frame
	decodeErr := json.Unmarshal(data, &f)
	if decodeErr != nil {
		// A tool may have rewritten its numbers, as in 2.0.
		if respelled, err := api.DecodeObject[frame](data); err == nil {
			f, decodeErr = respelled, nil
		}
	}
	// The version is checked first, because the other fields of a newer format may not decode.
	if f.Format != nil && *f.Format > CurrentFormat {
		return true, fmt.Errorf("line %d begins an export of format %d, and this delayer reads up to %d; upgrade delayer",
			r.lineNumber, *f.Format, CurrentFormat)
	}
	switch {
	case decodeErr == nil && f.Format != nil:
		r.checkNoOpenExport()
		r.export = openExport{start: r.lineNumber, firstLine: string(data), format: *f.Format}
		return true, nil
	case decodeErr == nil && f.Count != nil:
		r.closeExport(*f.Count, f.Controls)
		return true, nil
	}
	return false, nil
}

// closeExport handles an export's last line, which says how many messages and controls were written.
func (r *Reader) closeExport(messages, controls int) {
	switch {
	case r.export.start == 0:
		r.addFlaw("line %d ends an export whose first line is missing; "+
			"if you meant to import only a part, remove that line too", r.lineNumber)
	case r.export.messages != messages:
		r.addFlaw("line %d says that the export had %d messages, and it has %d; "+
			"if you changed the export on purpose, correct that number", r.lineNumber, messages, r.export.messages)
	case r.export.controls != controls:
		r.addFlaw("line %d says that the export had %d controls, such as blocks and holds, and it has %d; "+
			"if you changed the export on purpose, correct that number", r.lineNumber, controls, r.export.controls)
	}
	r.export = openExport{}
}

// checkNoOpenExport adds a flaw if the current export has not had its last line.
func (r *Reader) checkNoOpenExport() {
	if r.export.start != 0 {
		r.addFlaw("the export that begins on line %d is cut short: it has no last line; "+
			"export again or, if you meant to import only a part, remove line %[1]d", r.export.start)
	}
	r.export = openExport{}
}

func (r *Reader) checkEndOfInput() {
	r.checkNoOpenExport()
	if !r.hasContent {
		r.addFlaw("it is empty, and even an export of no messages has two lines; check the command that wrote it")
	}
}

func (r *Reader) addFlaw(format string, args ...any) {
	if len(r.Flaws) < maxFlaws {
		r.Flaws = append(r.Flaws, fmt.Sprintf(format, args...))
	}
}
