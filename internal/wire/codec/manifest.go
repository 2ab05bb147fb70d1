package codec

var manifestFormat = format{magic: "DLYM", version: 1}

// Manifest makes a checkpoint count. It is small, so that whoever cuts the log can read everyone's.
type Manifest struct {
	// File has the checkpoint's Contents. One at Position 0 has none.
	File string
	// Position is the last message of the partition that the checkpoint covers, and Stamp the
	// broker's timestamp on it, which tells this log from another.
	Position uint64
	Stamp    int64
	// LastRecord is the fence at that position.
	LastRecord uint64
	// Break is the place, in the stream of manifests, after which each was built on the one before.
	Break uint64
	// Empty is set if no message has anywhere left to go.
	Empty bool
}

// EncodeManifest returns a manifest's stored form.
func EncodeManifest(m *Manifest) []byte {
	w := newWriter(64)
	w.string(m.File)
	w.uint(m.Position)
	w.int(m.Stamp)
	w.uint(m.LastRecord)
	w.uint(m.Break)
	w.flag(m.Empty)
	return manifestFormat.seal(w)
}

// DecodeManifest reads what EncodeManifest wrote.
func DecodeManifest(data []byte) (Manifest, error) {
	r, err := manifestFormat.open(data)
	if err != nil {
		return Manifest{}, err
	}
	m := Manifest{File: r.string(), Position: r.uint(), Stamp: r.int(), LastRecord: r.uint(), Break: r.uint(), Empty: r.flag()}
	return m, r.finish()
}
