package codec

import "github.com/nats-delayer/delayer/internal/wire/level"

var manifestFormat = format{magic: "DLYM", version: currentVersion}

// Manifest is written last in a checkpoint, and a checkpoint counts only once its manifest is
// stored. A manifest is small, so that the instance which truncates the log can read the manifests
// of all partitions.
type Manifest struct {
	// File names the file that has the checkpoint's Contents. It is empty if Position is 0.
	File string
	// Position is the sequence of the partition's last entry or record that the checkpoint covers.
	Position uint64
	// Timestamp is the broker's timestamp of the message at Position. It tells this log from another
	// log that has a message with the same sequence.
	Timestamp int64
	// LastRecord is the sequence of the partition's last record at Position, which the fence needs.
	LastRecord uint64
	// Break is the sequence, in the stream of manifests, of the last break in the chain of
	// checkpoints. A checkpoint is normally built on the newest checkpoint, and keeps its Break. A
	// checkpoint that cannot be, for example because the newest is damaged, sets Break to the
	// newest manifest's sequence.
	Break uint64
	// Empty is true if the checkpoint has no message that still has to be sent.
	Empty bool
	// Level is the format level in force at Position. In the manifest for position 0, it says how to read
	// the entries before the first claim.
	Level level.Level
}

// EncodeManifest returns a manifest in the form in which it is stored.
func EncodeManifest(manifest *Manifest) []byte {
	w := manifestFormat.writer(64)
	w.string(manifest.File)
	w.uint(manifest.Position)
	w.int(manifest.Timestamp)
	w.uint(manifest.LastRecord)
	w.uint(manifest.Break)
	w.flag(manifest.Empty)
	w.level(manifest.Level)
	return manifestFormat.frame(w)
}

// DecodeManifest decodes what EncodeManifest returned.
func DecodeManifest(data []byte) (Manifest, error) {
	r, err := manifestFormat.open(data)
	if err != nil {
		return Manifest{}, err
	}
	manifest := Manifest{
		File:       r.string(),
		Position:   r.uint(),
		Timestamp:  r.int(),
		LastRecord: r.uint(),
		Break:      r.uint(),
		Empty:      r.flag(),
		Level:      r.level(),
	}
	return manifest, r.finish()
}
