package provision

import (
	"strconv"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

const (
	formatKey    = "delayer.format"
	streamFormat = 1
)

// FormatMetadata is the metadata of a new stream or bucket.
func FormatMetadata() map[string]string {
	return map[string]string{formatKey: strconv.Itoa(streamFormat)}
}

// CheckFormat refuses a stream or a bucket that a later delayer has made or changed.
func CheckFormat(got *natsjs.StreamConfig) error {
	if format, _ := strconv.Atoi(got.Metadata[formatKey]); format > streamFormat {
		return Unusable("stream %s has format %d, and this delayer reads up to %d; upgrade delayer", got.Name, format, streamFormat)
	}
	return nil
}
