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

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const (
	// lineFactor times the server's max_payload is the limit on a line's length. JSON can take six
	// bytes to write one.
	lineFactor = 8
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

	// exportStart is the number of the current export's first line, or zero outside an export.
	exportStart int
	// exportCount is the number of messages since that line, including the bad lines.
	exportCount int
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

// next returns the next line that is meant to be a message, whether or not it is valid. It returns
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

		r.exportCount++
		parsed := parsedLine{number: r.lineNumber, raw: data}
		if tooLong {
			parsed.problem = fmt.Errorf(
				"it is longer than %d bytes, which is %d times the server's max_payload; write one message on each line",
				r.maxLineBytes(), lineFactor)
		} else {
			parsed.problem = r.parser.parse(&parsed)
		}
		return parsed, nil
	}
}

func (r *Reader) maxLineBytes() int { return lineFactor * r.rules.MaxPayload }

// readLine returns the next line without the white space around it. The data is valid until the
// next call. A line that is too long is read to its end and discarded.
func (r *Reader) readLine() (data []byte, tooLong bool, err error) {
	r.buffer = r.buffer[:0]
	for {
		part, err := r.in.ReadSlice('\n')
		if tooLong || len(r.buffer)+len(part) > r.maxLineBytes() {
			tooLong = true
			r.buffer = r.buffer[:0]
		} else {
			r.buffer = append(r.buffer, part...)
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
	// The version is checked first, because the other fields of a newer format may not decode.
	if f.Format != nil && *f.Format > formatVersion {
		return true, fmt.Errorf("line %d begins an export of format %d, and this delayer reads up to %d; upgrade delayer",
			r.lineNumber, *f.Format, formatVersion)
	}
	switch {
	case decodeErr == nil && f.Format != nil:
		r.checkNoOpenExport()
		r.exportStart = r.lineNumber
		r.exportCount = 0
		return true, nil
	case decodeErr == nil && f.Count != nil:
		r.closeExport(*f.Count)
		return true, nil
	}
	return false, nil
}

// closeExport handles an export's last line, which says how many messages were written.
func (r *Reader) closeExport(written int) {
	switch {
	case r.exportStart == 0:
		r.addFlaw("line %d ends an export whose first line is missing; "+
			"if you meant to import only a part, remove that line too", r.lineNumber)
	case r.exportCount != written:
		r.addFlaw("line %d says that the export had %d messages, and it has %d; "+
			"if you changed the export on purpose, correct that number", r.lineNumber, written, r.exportCount)
	}
	r.exportStart = 0
}

// checkNoOpenExport adds a flaw if the current export has not had its last line.
func (r *Reader) checkNoOpenExport() {
	if r.exportStart != 0 {
		r.addFlaw("the export that begins on line %d is cut short: it has no last line; "+
			"export again or, if you meant to import only a part, remove line %[1]d", r.exportStart)
	}
	r.exportStart = 0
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
