package conf

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"strconv"
)

// Identity decides which processors, and which files, count as the same. The zero value is for a program
// that has only the built-in kinds.
type Identity struct {
	// OwnBodyKind is set if the program has registered a kind named body. The first release allowed that, and
	// has stored the digests of such files.
	OwnBodyKind bool
}

// Of is like [Value.Canonical], for a processor. But the built-in body kind writes 1 and "1" differently, and adds
// fields in the order of the file. So for that kind, the types and the order count too.
func (i Identity) Of(p Processor) string {
	canonical := p.Canonical()
	if i.OwnBodyKind {
		return canonical
	}
	body := p.field("body")
	if set := body.field("set"); set.Given() {
		typed, _ := set.JSON() // If this fails, so does the build.
		canonical += string(typed)
	}
	for _, computed := range body.field("compute").items {
		canonical += strconv.Quote(computed.Key)
	}
	return canonical
}

// Digest returns a hash of a file's processors, which does not depend on how they are written.
// Digests are stored with the versions, so the result for a given file must never change.
func (i Identity) Digest(f *File) string {
	hash := sha256.New()
	for _, processor := range f.Processors {
		_, _ = io.WriteString(hash, i.Of(processor))
	}
	return hex.EncodeToString(hash.Sum(nil)[:12])
}

// field returns the value that a mapping has for a normal key, or an absent value.
func (v Value) field(key string) Value {
	for _, item := range v.items {
		if v.shape == mapping && Normal(item.Key) == key {
			return item
		}
	}
	return Value{}
}
