package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/klauspost/compress/s2"
)

// These are the errors of decoding. Their texts are written to follow a description of the data,
// such as "the record at sequence 7".
var (
	// ErrForeign means that the data does not begin with the four letters of the expected format.
	ErrForeign = errors.New("was not written by delayer")
	// ErrCorrupt means that the checksum is wrong, or that the fields are malformed.
	ErrCorrupt = errors.New("is corrupt")
	// ErrNewer means that a later version of delayer wrote the data, in a version of the format that
	// this delayer does not know.
	ErrNewer = errors.New("has a newer format")
)

// The versions of the formats. A version 1 frame belongs to format level 1. Only a frame that goes to a
// command of the first release is still written in version 1.
const (
	firstVersion   = 1
	currentVersion = 2
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// format describes the frame of one binary format. A frame is laid out like this:
//
//	magic (4 letters) | version (1 byte) | fields | CRC-32C of all that precedes it (4 bytes, little-endian)
type format struct {
	magic string
	// version is the version that is written, and the highest that is read.
	version byte
	// compressed is true if the fields are compressed with S2.
	compressed bool
}

// headerSize returns the size of the magic and the version.
func (f format) headerSize() int { return len(f.magic) + 1 }

// writer returns a writer for this format's fields, with room for about sizeHint bytes.
func (f format) writer(sizeHint int) *writer {
	return &writer{bytes: make([]byte, 0, sizeHint), version: f.version}
}

// frame returns the fields that have been written to w, inside a frame.
func (f format) frame(w *writer) []byte {
	headerSize := f.headerSize()
	data := make([]byte, 0, headerSize+s2.MaxEncodedLen(len(w.bytes))+crc32.Size)
	data = append(data, f.magic...)
	data = append(data, w.version)
	if f.compressed {
		// The spare capacity of data is large enough, so s2 compresses straight into it.
		compressed := s2.Encode(data[headerSize:cap(data)], w.bytes)
		data = data[:headerSize+len(compressed)]
	} else {
		data = append(data, w.bytes...)
	}
	return binary.LittleEndian.AppendUint32(data, crc32.Checksum(data, castagnoli))
}

// open checks a frame, and returns a reader of its fields.
func (f format) open(data []byte) (*reader, error) {
	headerSize := f.headerSize()
	if len(data) < headerSize || string(data[:len(f.magic)]) != f.magic {
		return nil, ErrForeign
	}
	version := data[headerSize-1]
	if version > f.version {
		return nil, fmt.Errorf("%w, version %d, and this delayer reads up to %d; upgrade delayer",
			ErrNewer, version, f.version)
	}

	checksumAt := len(data) - crc32.Size
	if checksumAt < headerSize {
		return nil, ErrCorrupt
	}
	if crc32.Checksum(data[:checksumAt], castagnoli) != binary.LittleEndian.Uint32(data[checksumAt:]) {
		return nil, ErrCorrupt
	}

	fields := data[headerSize:checksumAt]
	if !f.compressed {
		return &reader{bytes: fields, version: version}, nil
	}
	plain, err := decompress(fields)
	if err != nil {
		return nil, err
	}
	return &reader{bytes: plain, version: version}, nil
}
