package provision

import (
	"strconv"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

const (
	// formatKey is the key in a stream's metadata that holds the version of the stream's format.
	formatKey = "delayer.format"
	// streamFormat is the version that this delayer writes, and the highest that it reads.
	streamFormat = 1
)

// FormatMetadata returns the metadata of a new stream or bucket, which gives its format version.
func FormatMetadata() map[string]string {
	return map[string]string{formatKey: strconv.Itoa(streamFormat)}
}

// CheckFormat returns an error if a stream or bucket has a newer format than this delayer reads. A
// stream that was created by hand has no format in its metadata, and passes.
func CheckFormat(got *natsjs.StreamConfig) error {
	format, _ := strconv.Atoi(got.Metadata[formatKey])
	if format > streamFormat {
		return Unusable("stream %s has format %d, and this delayer reads up to %d; upgrade delayer",
			got.Name, format, streamFormat)
	}
	return nil
}
