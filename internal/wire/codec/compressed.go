package codec

import (
	"encoding/binary"

	"github.com/klauspost/compress/s2"
)

// S2 data begins with the size that it has when it is decompressed, and s2.Decode allocates that
// size before it reads anything else. A few damaged bytes could therefore make it allocate
// gigabytes. This file checks a large size against the data first.
//
// After the size, S2 data is a list of elements. Each is a literal, which has bytes of the output,
// or a copy, which repeats earlier output. The low two bits of an element's first byte give its
// kind. The other six bits mostly give its length.

const (
	// maxPlainBytes is the largest size that compressed fields may have once they are decompressed.
	maxPlainBytes = 1 << 30
	// trustedPlainBytes is the largest size that is allocated without being checked first.
	trustedPlainBytes = 1 << 20
)

// These are the kinds of element. The kinds of copy differ in how many bytes their offset takes.
const (
	kindLiteral = 0
	kindCopy1   = 1
	kindCopy2   = 2
)

// decompress decompresses S2 data. It returns ErrCorrupt if the data is malformed or too large.
func decompress(data []byte) ([]byte, error) {
	claimedSize, sizeBytes := binary.Uvarint(data)
	if sizeBytes <= 0 || claimedSize > maxPlainBytes {
		return nil, ErrCorrupt
	}
	if claimedSize > trustedPlainBytes && plainSize(data[sizeBytes:]) != claimedSize {
		return nil, ErrCorrupt
	}
	plain, err := s2.Decode(nil, data)
	if err != nil {
		return nil, ErrCorrupt
	}
	return plain, nil
}

// plainSize returns how many bytes a list of elements decompresses to, without decompressing it. It
// returns 0 if the last element is incomplete.
func plainSize(elements []byte) uint64 {
	var total uint64
	for len(elements) > 0 {
		var start [5]byte
		copy(start[:], elements)
		stored, plain := measureElement(start)
		if stored > uint64(len(elements)) {
			return 0
		}
		elements = elements[stored:]
		total += plain
	}
	return total
}

// measureElement takes the first five bytes of an element. It returns how many bytes the element
// takes, and how many bytes it decompresses to.
func measureElement(start [5]byte) (stored, plain uint64) {
	kind := start[0] & 3
	field := uint64(start[0] >> 2)
	nextBytes := uint64(binary.LittleEndian.Uint32(start[1:]))
	// A kindCopy1 with an offset of zero is a repeat: it uses the offset of the previous copy.
	isLongRepeat := kind == kindCopy1 && start[1] == 0 && field >= 5 && field <= 7

	switch {
	case kind == kindLiteral && field < 60:
		length := field + 1
		return 1 + length, length
	case kind == kindLiteral:
		// The length is in the next 1 to 4 bytes.
		lengthBytes := field - 59
		length := lowBytes(nextBytes, lengthBytes) + 1
		return 1 + lengthBytes + length, length
	case isLongRepeat:
		// The length is in the 1 to 3 bytes after the offset, and is counted from a base.
		lengthBytes := field - 4
		base := [...]uint64{4, 1 << 8, 1 << 16}[lengthBytes-1] + 4
		return 2 + lengthBytes, base + lowBytes(nextBytes>>8, lengthBytes)
	case kind == kindCopy1:
		return 2, field&7 + 4
	case kind == kindCopy2:
		return 3, field + 1
	default:
		// This is a copy with an offset of 4 bytes.
		return 5, field + 1
	}
}

// lowBytes returns the lowest n bytes of a number.
func lowBytes(number, n uint64) uint64 {
	return number & (1<<(8*n) - 1)
}
