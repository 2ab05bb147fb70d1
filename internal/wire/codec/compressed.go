package codec

import (
	"encoding/binary"

	"github.com/klauspost/compress/s2"
)

const (
	// maxPlainBytes bounds what a compressed body may hold.
	maxPlainBytes = 1 << 30
	// trustedPlainBytes is how much is allocated on a block's word alone.
	trustedPlainBytes = 1 << 20
)

// decompress checks a large size first, since s2 allocates whatever a block claims.
func decompress(block []byte) ([]byte, error) {
	size, head := binary.Uvarint(block)
	if head <= 0 || size > maxPlainBytes || size > trustedPlainBytes && plainSize(block[head:]) != size {
		return nil, ErrCorrupt
	}
	plain, err := s2.Decode(nil, block)
	if err != nil {
		return nil, ErrCorrupt
	}
	return plain, nil
}

// plainSize adds up the lengths of a block's literals and copies. It is zero if one is cut short.
func plainSize(elements []byte) (total uint64) {
	for len(elements) > 0 {
		var head [5]byte
		copy(head[:], elements)
		stored, plain := measure(head)
		if stored > uint64(len(elements)) {
			return 0
		}
		elements, total = elements[stored:], total+plain
	}
	return total
}

// measure gives the bytes that an element takes and those that it stands for. The low two bits of
// its first byte are its kind, and the others its length, or how many bytes have that.
func measure(head [5]byte) (stored, plain uint64) {
	const literal, nearCopy, farCopy = 0, 1, 2
	kind, field := head[0]&3, uint64(head[0]>>2)
	rest := uint64(binary.LittleEndian.Uint32(head[1:]))
	low := func(number, bytes uint64) uint64 { return number & (1<<(8*bytes) - 1) }
	switch {
	case kind == literal && field < 60:
		return field + 2, field + 1
	case kind == literal:
		length := low(rest, field-59) + 1
		return 1 + field - 59 + length, length
	// With an offset of zero it repeats the copy before, and can be long.
	case kind == nearCopy && head[1] == 0 && field >= 5 && field <= 7:
		return field - 2, low(rest>>8, field-4) + [...]uint64{4, 1 << 8, 1 << 16}[field-5] + 4
	case kind == nearCopy:
		return 2, field&7 + 4
	case kind == farCopy:
		return 3, field + 1
	}
	return 5, field + 1
}
