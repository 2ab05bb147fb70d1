package codec

import "encoding/binary"

type writer struct{ bytes []byte }

func (w *writer) uint(n uint64) { w.bytes = binary.AppendUvarint(w.bytes, n) }

func (w *writer) int(n int64) { w.bytes = binary.AppendVarint(w.bytes, n) }

func (w *writer) count(n int) { w.uint(uint64(n)) }

func (w *writer) string(s string) {
	w.count(len(s))
	w.bytes = append(w.bytes, s...)
}

func (w *writer) raw(data []byte) {
	w.count(len(data))
	w.bytes = append(w.bytes, data...)
}

// flag writes and returns whether an optional part follows.
func (w *writer) flag(set bool) bool {
	if set {
		w.uint(1)
	} else {
		w.uint(0)
	}
	return set
}

// reader gives zero values after its first error, which finish reports.
type reader struct {
	bytes []byte
	bad   bool
}

func (r *reader) uint() uint64 {
	n, size := binary.Uvarint(r.bytes)
	r.skip(size)
	return n
}

func (r *reader) int() int64 {
	n, size := binary.Varint(r.bytes)
	r.skip(size)
	return n
}

func (r *reader) skip(size int) {
	if size <= 0 {
		r.bytes, r.bad = nil, true
		return
	}
	r.bytes = r.bytes[size:]
}

func (r *reader) atMost(limit int) int {
	n := r.uint()
	if n > uint64(limit) {
		r.skip(0)
		return 0
	}
	return int(n)
}

// count reads a length. Each element takes a byte at least.
func (r *reader) count() int {
	n := r.atMost(len(r.bytes))
	if n > len(r.bytes) {
		r.skip(0)
		return 0
	}
	return n
}

// raw shares the reader's memory.
func (r *reader) raw() []byte {
	n := r.count()
	data := r.bytes[:n:n]
	r.bytes = r.bytes[n:]
	return data
}

func (r *reader) string() string { return string(r.raw()) }

// size reads a number that says how large or how many things are that lie elsewhere.
func (r *reader) size() int { return r.atMost(maxPlainBytes) }

func (r *reader) flag() bool { return r.atMost(1) == 1 }

func (r *reader) finish() error {
	if r.bad || len(r.bytes) > 0 {
		return ErrCorrupt
	}
	return nil
}

func writeList[T any](w *writer, values []T, write func(T)) {
	w.count(len(values))
	for _, value := range values {
		write(value)
	}
}

// trustedCount is how many elements are made room for unseen. One can take 200 times its least bytes.
const trustedCount = 4096

func readList[T any](r *reader, read func() T) []T {
	n := r.count()
	if n == 0 {
		return nil
	}
	values := make([]T, 0, min(n, trustedCount))
	for len(values) < n && !r.bad {
		values = append(roomForOne(values, n), read())
	}
	return values
}

// roomForOne doubles a full list on its way to n elements. Append would grow a long one by a quarter.
func roomForOne[T any](values []T, n int) []T {
	if len(values) < cap(values) {
		return values
	}
	return append(make([]T, 0, min(n, max(trustedCount, 2*len(values)))), values...)
}

// deltas writes each number as its distance from the one before.
type deltas[T int64 | uint64] struct{ last T }

func (d *deltas[T]) write(w *writer, n T) {
	w.int(int64(n - d.last))
	d.last = n
}

func (d *deltas[T]) read(r *reader) T {
	d.last += T(r.int())
	return d.last
}

// dictionary writes a text once, and after that its number.
type dictionary struct {
	numbers map[string]int
	texts   []string
}

func (d *dictionary) write(w *writer, text string) {
	number := d.numbers[text]
	if w.count(number); number > 0 {
		return
	}
	if d.numbers == nil {
		d.numbers = map[string]int{}
	}
	d.numbers[text] = len(d.numbers) + 1
	w.string(text)
}

func (d *dictionary) read(r *reader) string {
	if number := r.atMost(len(d.texts)); number > 0 {
		return d.texts[number-1]
	}
	d.texts = append(d.texts, r.string())
	return d.texts[len(d.texts)-1]
}
