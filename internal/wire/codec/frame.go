// Package codec writes and reads delayer's stored formats, as docs/internals/formats.md describes them.
// It does no I/O.
package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/klauspost/compress/s2"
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
	magic      string
	version    byte
	compressed bool
}

func newWriter(sizeHint int) *writer { return &writer{bytes: make([]byte, 0, sizeHint)} }

func (f format) seal(w *writer) []byte {
	head := len(f.magic) + 1
	data := make([]byte, head, head+s2.MaxEncodedLen(len(w.bytes))+crc32.Size)
	data[copy(data, f.magic)] = f.version
	if f.compressed {
		data = data[:head+len(s2.Encode(data[head:cap(data)], w.bytes))]
	} else {
		data = append(data, w.bytes...)
	}
	return binary.LittleEndian.AppendUint32(data, crc32.Checksum(data, castagnoli))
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
	body := data[head:end]
	if !f.compressed {
		return &reader{bytes: body}, nil
	}
	plain, err := decompress(body)
	return &reader{bytes: plain}, err
}
