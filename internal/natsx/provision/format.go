package provision

import (
	"context"
	"maps"
	"strconv"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/level"
)

// formatKey is the key in a stream's metadata that holds the version of the stream's format.
const formatKey = "delayer.format"

// The format of a sidecar's stream is the format level. The consumer groups' bucket has no levels, so that
// members of any version can share it.
const (
	streamFormat = int(level.Current)
	groupsFormat = 1
)

// FormatMetadata returns the metadata of a sidecar's new stream or bucket, which gives its format version.
func FormatMetadata() map[string]string {
	return map[string]string{formatKey: strconv.Itoa(streamFormat)}
}

// GroupsMetadata returns the metadata of a new bucket for consumer groups.
func GroupsMetadata() map[string]string {
	return map[string]string{formatKey: strconv.Itoa(groupsFormat)}
}

// CheckFormat returns an error if a stream or bucket has a newer format than this delayer reads. A
// stream that was created by hand has no format in its metadata, and passes.
func CheckFormat(got *natsjs.StreamConfig) error {
	return checkFormat(got, streamFormat)
}

func checkFormat(got *natsjs.StreamConfig, highest int) error {
	if format := formatOf(got); format > highest {
		return Unusable("stream %s has format %d, and this delayer reads up to %d; upgrade delayer",
			got.Name, format, highest)
	}
	return nil
}

func formatOf(config *natsjs.StreamConfig) int {
	format, _ := strconv.Atoi(config.Metadata[formatKey])
	return format
}

// MarkFormat gives a stream the current format in its metadata, if it has an earlier one. An older
// sidecar then stops as soon as it opens the stream.
func MarkFormat(ctx context.Context, js natsjs.JetStream, name string) error {
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return err
	}
	config := stream.CachedInfo().Config
	if formatOf(&config) >= streamFormat {
		return nil
	}
	if config.Metadata == nil {
		config.Metadata = map[string]string{}
	}
	maps.Copy(config.Metadata, FormatMetadata())
	_, err = js.UpdateStream(ctx, config)
	return err
}
