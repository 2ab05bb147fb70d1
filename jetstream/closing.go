package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/denial"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// Publishers and records share the log, so every limit of the server refuses both alike. To keep the last
// room for records, a sidecar closes the log by editing its config:
//
//   - Each subject "delay.<pattern>" becomes "_DELAYER.*.in.<pattern>", to which only sidecars publish.
//   - delayer's JetStream sources move into the metadata, so that the server stops copying. An operator's own stay,
//     because nothing could tell the server where to go on with them.
//
// Opening the log undoes both. The config is the only place that says whether the log is closed.

// pausedSourcesKey is the key in a closed log's metadata that holds its JetStream sources, as JSON.
const pausedSourcesKey = "delayer.sources.paused"

// pausedSource is a JetStream source of a closed log.
type pausedSource struct {
	Source *natsjs.StreamSource `json:"source"`
	// Seq is how far the server had copied.
	Seq uint64 `json:"seq,omitempty"`
}

// AsOpen returns a log's info as it would be if the log were open, and reports whether the log is closed.
//
// It is for the sidecar, and is not part of the public API.
func AsOpen(d names.Deployment, log *natsjs.StreamInfo) (_ *natsjs.StreamInfo, isClosed bool) {
	open := *log
	open.Config.Subjects = openSubjects(d, log.Config.Subjects)
	open.Config.Sources = slices.Clone(log.Config.Sources)
	open.Config.Metadata = map[string]string{}
	maps.Copy(open.Config.Metadata, log.Config.Metadata)
	delete(open.Config.Metadata, pausedSourcesKey)

	var paused []pausedSource
	_ = json.Unmarshal([]byte(log.Config.Metadata[pausedSourcesKey]), &paused) // An open log has no such key.
	open.Sources = slices.Clone(log.Sources)
	for _, p := range paused {
		if p.Source == nil {
			continue
		}
		open.Config.Sources = append(open.Config.Sources, p.Source)
		open.Sources = append(open.Sources, &natsjs.StreamSourceInfo{
			Name: p.Source.Name, SubjectTransforms: p.Source.SubjectTransforms, Seq: p.Seq, Active: -1,
		})
	}
	return &open, !slices.Equal(open.Config.Subjects, log.Config.Subjects)
}

// closedConfig returns the config that closes a log, given a result of AsOpen.
func closedConfig(d names.Deployment, open *natsjs.StreamInfo) natsjs.StreamConfig {
	config := open.Config
	config.Subjects = replacePrefix(config.Subjects, d.Publish(""), closedRoot(d))
	config.Sources = nil

	var paused []pausedSource
	for _, source := range open.Config.Sources {
		if isOwnSource(d, source) {
			paused = append(paused, pausedSource{Source: source, Seq: copiedUpTo(open, source)})
		} else {
			config.Sources = append(config.Sources, source)
		}
	}
	if len(paused) > 0 {
		encoded, _ := json.Marshal(paused) // It was decoded from JSON.
		config.Metadata[pausedSourcesKey] = string(encoded)
	}
	return config
}

// copiedUpTo returns how far the server has copied one of a log's sources.
func copiedUpTo(log *natsjs.StreamInfo, source *natsjs.StreamSource) (seq uint64) {
	for _, reported := range log.Sources {
		if reported.Name == source.Name && slices.Equal(reported.SubjectTransforms, source.SubjectTransforms) {
			seq = reported.Seq
		}
	}
	return seq
}

// openSubjects returns the subjects that a log has while it is open.
func openSubjects(d names.Deployment, subjects []string) []string {
	return replacePrefix(subjects, closedRoot(d), d.Publish(""))
}

// closedRoot is what stands in front of a target's pattern in the subjects of a closed log.
func closedRoot(d names.Deployment) string { return d.Inner("*", entryToken, "") }

func replacePrefix(subjects []string, from, to string) []string {
	replaced := slices.Clone(subjects)
	for i, subject := range subjects {
		if rest, found := strings.CutPrefix(subject, from); found {
			replaced[i] = to + rest
		}
	}
	return replaced
}

// IsClosed reports whether the log was closed when its config was last read.
func (l *Log) IsClosed() bool { return l.closed.Load() }

// ConfirmClosed reports whether the log's leader says that the log is closed now.
func (l *Log) ConfirmClosed(ctx context.Context) bool {
	_, isClosed, err := l.infoAsOpen(ctx)
	return err == nil && isClosed
}

// SubjectFor returns the subject on which a sidecar stores what a publisher would send to a subject. The two
// differ while the log is closed.
func (l *Log) SubjectFor(published string) string {
	d := l.layout.Names
	target, isForTarget := strings.CutPrefix(published, d.Publish(""))
	if !isForTarget || !l.IsClosed() {
		return published
	}
	return d.InPartition(d.Partition(target, l.Partitions()), entryToken+"."+target)
}

// SetClosed closes or opens the log, unless it is so already. If the login may not edit the log, the error
// matches streams.ErrDenied.
func (l *Log) SetClosed(ctx context.Context, closed bool) error {
	l.editing.Lock()
	defer l.editing.Unlock()
	info, isClosed, err := l.asOpen(infoToEdit(ctx, l.js, l.Name()))
	if err != nil || isClosed == closed {
		return err
	}
	return l.update(ctx, info, closed)
}

// infoAsOpen asks the log's leader for the log's info, and returns what AsOpen makes of it.
func (l *Log) infoAsOpen(ctx context.Context) (_ *natsjs.StreamInfo, isClosed bool, _ error) {
	return l.asOpen(follow.Info(ctx, l.js, l.Name()))
}

// asOpen takes the result of a request for the log's info, and notes whether the log is closed.
func (l *Log) asOpen(info *natsjs.StreamInfo, err error) (_ *natsjs.StreamInfo, isClosed bool, _ error) {
	if err != nil {
		return nil, false, err
	}
	info, isClosed = AsOpen(l.layout.Names, info)
	l.closed.Store(isClosed)
	return info, isClosed, nil
}

// update stores the config of a result of asOpen, either closed or open. The caller holds l.editing, and has read
// the config with infoToEdit.
func (l *Log) update(ctx context.Context, open *natsjs.StreamInfo, closed bool) error {
	config := open.Config
	if closed {
		config = closedConfig(l.layout.Names, open)
	}
	endpoint := "STREAM.UPDATE." + l.Name()
	err := denial.Unless(ctx, l.js.Conn(), denial.OfPublish("."+endpoint), func(ctx context.Context) error {
		_, err := l.js.UpdateStream(ctx, config)
		return err
	})
	if errors.Is(err, nats.ErrPermissionViolation) {
		return deniedError(l.js, endpoint)
	}
	if err == nil {
		l.closed.Store(closed)
	}
	return err
}

// Usage asks the leaders of the log and of the page store's streams what they hold.
func (l *Log) Usage(ctx context.Context) (streams.Usage, error) {
	var usage streams.Usage
	var requests errgroup.Group
	requests.Go(func() error {
		info, isClosed, err := l.infoAsOpen(ctx)
		if err != nil {
			return fmt.Errorf("stream %s: %w", l.Name(), err)
		}
		usage.Log = fillOf(info)
		usage.Closed = isClosed
		return nil
	})
	for name, fill := range map[string]*streams.Fill{l.pages.bodies.name: &usage.Bodies, l.pages.index.name: &usage.Index} {
		requests.Go(func() error {
			info, err := follow.Info(ctx, l.js, name)
			if err != nil {
				return fmt.Errorf("stream %s: %w", name, err)
			}
			*fill = fillOf(info)
			return nil
		})
	}
	err := requests.Wait()
	return usage, err
}

func fillOf(info *natsjs.StreamInfo) streams.Fill {
	return streams.Fill{
		Stream:   info.Config.Name,
		Bytes:    int64(info.State.Bytes),
		MaxBytes: info.Config.MaxBytes,
		Msgs:     int64(info.State.Msgs),
		MaxMsgs:  info.Config.MaxMsgs,
	}
}
