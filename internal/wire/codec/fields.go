package codec

import "encoding/binary"

// This file has the kinds of field from which all the formats are built.

// writer appends fields to a buffer. Get it from format.writer, write the fields, then pass it to
// format.frame.
type writer struct {
	bytes []byte
	// version is the version of the format that is being written.
	version byte
}

func (w *writer) uint(n uint64) { w.bytes = binary.AppendUvarint(w.bytes, n) }

func (w *writer) int(n int64) { w.bytes = binary.AppendVarint(w.bytes, n) }

// count writes a number that is never negative, such as a length or a size.
func (w *writer) count(n int) { w.uint(uint64(n)) }

func (w *writer) string(s string) {
	w.count(len(s))
	w.bytes = append(w.bytes, s...)
}

// raw writes bytes in the same form as a string.
func (w *writer) raw(data []byte) {
	w.count(len(data))
	w.bytes = append(w.bytes, data...)
}

// flag writes a boolean. An optional part begins with a flag that says whether the part is there.
func (w *writer) flag(set bool) {
	if set {
		w.uint(1)
	} else {
		w.uint(0)
	}
}

// reader reads fields from a buffer. Get it from format.open, read the fields, then call finish.
//
// Its methods return no errors. After the first malformed field, every read returns a zero value,
// and finish returns ErrCorrupt.
type reader struct {
	// bytes is what has not been read yet.
	bytes  []byte
	failed bool
	// version is the version of the format that is being read.
	version byte
}

// fail marks the data as malformed, and drops the rest of it.
func (r *reader) fail() {
	r.bytes = nil
	r.failed = true
}

// finish returns ErrCorrupt if a field was malformed, or if any bytes have not been read.
func (r *reader) finish() error {
	if r.failed || len(r.bytes) > 0 {
		return ErrCorrupt
	}
	return nil
}

func (r *reader) uint() uint64 {
	n, size := binary.Uvarint(r.bytes)
	r.skipVarint(size)
	return n
}

func (r *reader) int() int64 {
	n, size := binary.Varint(r.bytes)
	r.skipVarint(size)
	return n
}

// skipVarint moves past a varint, given the size that encoding/binary returned for it. A size of
// zero or less means that the varint was malformed.
func (r *reader) skipVarint(size int) {
	if size <= 0 {
		r.fail()
		return
	}
	r.bytes = r.bytes[size:]
}

// atMost reads a number from 0 to limit.
func (r *reader) atMost(limit int) int {
	n := r.uint()
	if n > uint64(limit) {
		r.fail()
		return 0
	}
	return int(n)
}

// length reads the length of the string or the list that follows. Each element takes at least one
// byte, so a length cannot be greater than the number of bytes that remain.
func (r *reader) length() int {
	n := r.uint()
	if n > uint64(len(r.bytes)) {
		r.fail()
		return 0
	}
	return int(n)
}

// size reads a size or a count of something that is stored elsewhere, so that the number of bytes
// that remain does not bound it.
func (r *reader) size() int { return r.atMost(maxPlainBytes) }

// raw reads bytes. The result shares its memory with the reader's buffer.
func (r *reader) raw() []byte {
	n := r.length()
	data := r.bytes[:n:n]
	r.bytes = r.bytes[n:]
	return data
}

func (r *reader) string() string { return string(r.raw()) }

func (r *reader) flag() bool { return r.atMost(1) == 1 }

// writeList writes the length of a list, and then calls write for each element.
func writeList[T any](w *writer, values []T, write func(T)) {
	w.count(len(values))
	for _, value := range values {
		write(value)
	}
}

// trustedLength is the number of elements that are allocated before any of them has been read. A
// list's length is not trusted beyond it, because an element can take 200 times as much memory as
// it takes bytes in the data.
const trustedLength = 4096

// readList reads the length of a list, and then calls read for each element. An empty list becomes
// nil.
func readList[T any](r *reader, read func() T) []T {
	n := r.length()
	if n == 0 {
		return nil
	}
	values := make([]T, 0, min(n, trustedLength))
	for len(values) < n && !r.failed {
		values = growIfFull(values, n)
		values = append(values, read())
	}
	return values
}

// growIfFull doubles the capacity of a full list, but not beyond its final length. append alone
// would grow a long list by only a quarter each time, and so copy it far more often.
func growIfFull[T any](values []T, finalLength int) []T {
	if len(values) < cap(values) {
		return values
	}
	capacity := min(finalLength, max(trustedLength, 2*len(values)))
	return append(make([]T, 0, capacity), values...)
}

// deltas writes or reads a list of numbers, each as its difference from the previous number.
// Sequences and times that lie close together then take only a byte or two. The zero value starts
// from 0.
type deltas[T int64 | uint64] struct{ last T }

func (d *deltas[T]) write(w *writer, n T) {
	w.int(int64(n - d.last))
	d.last = n
}

func (d *deltas[T]) read(r *reader) T {
	d.last += T(r.int())
	return d.last
}

// dictionary writes or reads strings that often repeat, such as subjects. The first use of a string
// is written as 0 followed by the string. Each later use is written as the string's number, counted
// from 1. The zero value is an empty dictionary.
type dictionary struct {
	numbers map[string]int // used in writing
	texts   []string       // used in reading
}

func (d *dictionary) write(w *writer, text string) {
	number := d.numbers[text]
	w.count(number)
	if number > 0 {
		return
	}
	if d.numbers == nil {
		d.numbers = map[string]int{}
	}
	d.numbers[text] = len(d.numbers) + 1
	w.string(text)
}

func (d *dictionary) read(r *reader) string {
	number := r.atMost(len(d.texts))
	if number > 0 {
		return d.texts[number-1]
	}
	text := r.string()
	d.texts = append(d.texts, text)
	return text
}
