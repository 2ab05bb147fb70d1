// Package codec writes and reads delayer's stored formats, as docs/formats.md describes them.
// It does no I/O.
package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// Errors of decoding.
var (
	ErrForeign = errors.New("was not written by delayer")
	ErrCorrupt = errors.New("is corrupt")
	ErrNewer   = errors.New("has a newer format")
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// format frames a body with four letters, a version byte and, at the end, a checksum.
type format struct {
	magic   string
	version byte
}

func (f format) begin(sizeHint int) *writer {
	return &writer{bytes: append(append(make([]byte, 0, sizeHint+16), f.magic...), f.version)}
}

func (w *writer) finish() []byte {
	return binary.LittleEndian.AppendUint32(w.bytes, crc32.Checksum(w.bytes, castagnoli))
}

func (f format) open(data []byte) (*reader, error) {
	head := len(f.magic) + 1
	if len(data) < head || string(data[:len(f.magic)]) != f.magic {
		return nil, ErrForeign
	}
	if version := data[head-1]; version > f.version {
		return nil, fmt.Errorf("%w, version %d, and this delayer reads up to %d; upgrade delayer", ErrNewer, version, f.version)
	}
	end := len(data) - crc32.Size
	if end < head || crc32.Checksum(data[:end], castagnoli) != binary.LittleEndian.Uint32(data[end:]) {
		return nil, ErrCorrupt
	}
	return &reader{bytes: data[head:end]}, nil
}

type writer struct{ bytes []byte }

func (w *writer) uint(n uint64) { w.bytes = binary.AppendUvarint(w.bytes, n) }

func (w *writer) int(n int64) { w.bytes = binary.AppendVarint(w.bytes, n) }

func (w *writer) count(n int) { w.uint(uint64(n)) }

func (w *writer) string(s string) {
	w.count(len(s))
	w.bytes = append(w.bytes, s...)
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

// count reads a length. Each element takes a byte at least, so a false one cannot claim much memory.
func (r *reader) count() int {
	n := r.atMost(len(r.bytes))
	if n > len(r.bytes) {
		r.skip(0)
		return 0
	}
	return n
}

func (r *reader) string() string {
	n := r.count()
	s := string(r.bytes[:n])
	r.bytes = r.bytes[n:]
	return s
}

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

func readList[T any](r *reader, read func() T) []T {
	n := r.count()
	if n == 0 {
		return nil
	}
	values := make([]T, n)
	for i := range values {
		values[i] = read()
	}
	return values
}
