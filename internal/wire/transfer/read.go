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

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Rules are those of the deployment that is to take the messages.
type Rules struct {
	// MaxPayload is the server's.
	MaxPayload int
	Allowed    func(target string) *problem.Error
	// Again, if set, stands in for when each message was scheduled, so that what ended before then does not count.
	Again time.Time
}

// lineFactor times max_payload is the limit on a line. JSON can take six bytes for one.
const lineFactor = 8

// parsedLine is a line that is meant to be a message. Problem says why it is none.
type parsedLine struct {
	Line int
	codec.Import
	ID      string
	Problem error
	// Text is the line itself, until the next is read.
	Text []byte
}

// Reader reads exports, lines that were written by hand, or both.
type Reader struct {
	// Flaws says which exports are not whole. It is complete once a batch has ended in io.EOF.
	Flaws []string

	rules  Rules
	in     *bufio.Reader
	buffer []byte
	number int
	// began is the first line of the export that is being read, or zero. count is of its messages.
	began, count int
	hasLines     bool
	unnamed      map[uint64]uint32
}

const gzipMark = "\x1f\x8b"

// maxFlaws bounds how many are named.
const maxFlaws = 10

// NewReader reads UTF-8, or UTF-16 that has a byte order mark.
func NewReader(from io.Reader, rules Rules) *Reader {
	decoded := transform.NewReader(from, unicode.BOMOverride(transform.Nop))
	return &Reader{rules: rules, in: bufio.NewReaderSize(decoded, 64<<10), unnamed: map[uint64]uint32{}}
}

// next returns io.EOF at the end. After any other error the rest cannot be read.
func (r *Reader) next() (parsedLine, error) {
	for {
		data, tooLong, err := r.readLine()
		if errors.Is(err, io.EOF) {
			if r.endExport(); !r.hasLines {
				r.flaw("it is empty, which not even an export of no messages is; check the command that wrote it")
			}
		}
		if err != nil {
			return parsedLine{}, err
		}
		if len(data) == 0 && !tooLong {
			continue
		}
		if r.hasLines = true; r.number == 1 && bytes.HasPrefix(data, []byte(gzipMark)) {
			return parsedLine{}, errors.New(`it is compressed; unpack it on the way, as in "gunzip < FILE | delayer import"`)
		}
		if isFrame, err := r.takeFrame(data); err != nil {
			return parsedLine{}, err
		} else if isFrame {
			continue
		}
		r.count++
		item := parsedLine{Line: r.number, Text: data}
		if tooLong {
			item.Problem = fmt.Errorf("it is longer than %d bytes, which is %d times the server's max_payload; write one message on each line", lineFactor*r.rules.MaxPayload, lineFactor)
		} else {
			item.Problem = r.parse(&item)
		}
		return item, nil
	}
}

// readLine keeps nothing of a line that is too long.
func (r *Reader) readLine() (data []byte, tooLong bool, _ error) {
	for r.buffer = r.buffer[:0]; ; {
		part, err := r.in.ReadSlice('\n')
		if tooLong = tooLong || len(r.buffer)+len(part) > lineFactor*r.rules.MaxPayload; tooLong {
			r.buffer = r.buffer[:0]
		} else {
			r.buffer = append(r.buffer, part...)
		}
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case err == nil, errors.Is(err, io.EOF) && (len(r.buffer) > 0 || tooLong):
			r.number++
			// Files that were joined each bring their own mark.
			return bytes.TrimSpace(bytes.TrimPrefix(r.buffer, []byte("\uFEFF"))), tooLong, nil
		default:
			return nil, false, err
		}
	}
}

func (r *Reader) takeFrame(data []byte) (isFrame bool, _ error) {
	var f frame
	isFrame = bytes.Contains(data, []byte(frameMark)) && json.Unmarshal(data, &f) == nil && (f.Format != nil || f.Count != nil)
	switch {
	// Whatever else a newer first line has, its version is read.
	case f.Format != nil && *f.Format > format:
		return true, fmt.Errorf("line %d begins an export of format %d, and this delayer reads up to %d; upgrade delayer", r.number, *f.Format, format)
	case !isFrame:
		return false, nil
	case f.Format != nil:
		r.endExport()
		r.began, r.count = r.number, 0
		return true, nil
	case r.began == 0:
		r.flaw("line %d ends an export whose first line is missing; if you meant to import only a part, remove that line too", r.number)
	case r.count != *f.Count:
		r.flaw("line %d says that the export had %d messages, and it has %d; if you changed it on purpose, correct that number", r.number, *f.Count, r.count)
	}
	r.began = 0
	return true, nil
}

func (r *Reader) endExport() {
	if r.began != 0 {
		r.flaw("the export that begins on line %d is cut short, since it has no last line; export again or, if you meant to import only a part, remove line %[1]d", r.began)
	}
	r.began = 0
}

func (r *Reader) flaw(format string, args ...any) {
	if len(r.Flaws) < maxFlaws {
		r.Flaws = append(r.Flaws, fmt.Sprintf(format, args...))
	}
}
