package jetstream

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/reading"
)

const (
	// These keys in the log's metadata hold the list of sources, as JSON, and the version of the readings.
	sourcesKey        = "delayer.sources"
	sourcesVersionKey = "delayer.sources.version"

	// maxSubjectBytes keeps a publish well within the server's max_control_line, past which it closes the connection.
	maxSubjectBytes = 2 << 10

	// activeWithin is how recently a working source has heard from its origin, which sends a heartbeat each second.
	activeWithin = 1500 * time.Millisecond
)

// Sources is the log's side of the sources: the JetStream sources in its config, and the entries that a
// sidecar stores for them. Origins has the other side.
//
// OpenStreams returns it. ReadLog and StopReading belong to one goroutine, and the other methods are safe
// for concurrent use.
//
// It is for the sidecar, and is not part of the public API.
type Sources struct {
	log *Log
	// reader is nil unless ReadLog has a consumer.
	reader *headerReader
}

// State returns the state of the log and of its sources.
func (s *Sources) State(ctx context.Context) (streams.SourcedLog, error) {
	info, isClosed, err := s.log.infoAsOpen(ctx)
	if err != nil {
		return streams.SourcedLog{}, err
	}
	state := streams.SourcedLog{
		SourcesConfig: streams.SourcesConfig{Starts: map[streams.Copying]uint64{}},
		Progress:      map[streams.Copying]streams.Progress{},
		FirstSeq:      info.State.FirstSeq,
		LastSeq:       info.State.LastSeq,
		LastTime:      unixNano(info.State.LastTime),
		Server:        onlyServer(info),
		Closed:        isClosed,
	}
	// A missing key means no sources, or version zero.
	_ = json.Unmarshal([]byte(info.Config.Metadata[sourcesKey]), &state.Sources)
	state.Version, _ = strconv.ParseUint(info.Config.Metadata[sourcesVersionKey], 10, 64)

	for _, config := range info.Config.Sources {
		if s.isOwn(config) {
			state.Starts[copyingOf(config.Name, config.SubjectTransforms)] = max(config.OptStartSeq, 1) - 1
		}
	}
	for _, reported := range info.Sources {
		if len(reported.SubjectTransforms) == 0 {
			continue
		}
		progress := streams.Progress{
			Seq:    reported.Seq,
			Lag:    reported.Lag,
			Active: reported.Active >= 0 && reported.Active < activeWithin,
		}
		if reported.Error != nil {
			progress.Error = reported.Error.Description
			progress.NoTier = reported.Error.ErrorCode == provision.ErrCodeNoTier
		}
		state.Progress[copyingOf(reported.Name, reported.SubjectTransforms)] = progress
	}
	return state, nil
}

// isOwn reports whether a JetStream source is of the kind that delayer makes. An operator may have added others.
func (s *Sources) isOwn(config *natsjs.StreamSource) bool {
	return isOwnSource(s.log.layout.Names, config)
}

func isOwnSource(d names.Deployment, config *natsjs.StreamSource) bool {
	transforms := config.SubjectTransforms
	return config.External == nil && len(transforms) > 0 &&
		strings.HasPrefix(transforms[0].Destination, d.Publish("")) &&
		(len(transforms) == 1 || strings.HasPrefix(transforms[1].Source, reading.GenerationPrefix))
}

func copyingOf(stream string, transforms []natsjs.SubjectTransformConfig) streams.Copying {
	copying := streams.Copying{Stream: stream, Filter: transforms[0].Source, Destination: transforms[0].Destination}
	if len(transforms) > 1 {
		number, _, _ := strings.Cut(strings.TrimPrefix(transforms[1].Source, reading.GenerationPrefix), ".")
		copying.Generation, _ = strconv.ParseUint(number, 10, 64)
	}
	return copying
}

// Configure replaces delayer's sources in the log's config.
func (s *Sources) Configure(ctx context.Context, wanted streams.SourcesConfig) error {
	ctx, stop := wait.Timeout(ctx, "setting the log's sources", originTimeout)
	defer stop()
	s.log.editing.Lock()
	defer s.log.editing.Unlock()
	info, isClosed, err := s.log.asOpen(infoToEdit(ctx, s.log.js, s.log.Name()))
	if err != nil {
		return err
	}
	config := &info.Config
	config.Sources = slices.DeleteFunc(config.Sources, s.isOwn)
	for copying, after := range wanted.Starts {
		config.Sources = append(config.Sources, streamSource(copying, after))
	}
	slices.SortStableFunc(config.Sources, func(a, b *natsjs.StreamSource) int { return cmp.Compare(a.Name, b.Name) })
	encoded, _ := json.Marshal(wanted.Sources) // Strings and numbers always encode.
	config.Metadata[sourcesKey] = string(encoded)
	config.Metadata[sourcesVersionKey] = strconv.FormatUint(wanted.Version, 10)

	err = s.log.update(ctx, info, isClosed)
	var refusal *natsjs.APIError
	if errors.As(err, &refusal) && refusal.Code != http.StatusServiceUnavailable {
		return provision.Unusable("stream %s refused its sources: %s; check --source", s.log.Name(), refusal.Description)
	}
	return err
}

func streamSource(copying streams.Copying, after uint64) *natsjs.StreamSource {
	transforms := []natsjs.SubjectTransformConfig{{Source: copying.Filter, Destination: copying.Destination}}
	if filter := copying.GenerationFilter(); filter != "" {
		transforms = append(transforms, natsjs.SubjectTransformConfig{Source: filter})
	}
	// A start sequence is always given. Without it, a log that has been truncated would start to
	// copy from the time of its own last message.
	return &natsjs.StreamSource{Name: copying.Stream, SubjectTransforms: transforms, OptStartSeq: after + 1}
}

// Announce stores the admin command that sets the readings in every partition.
func (s *Sources) Announce(ctx context.Context, h nats.Header, command []byte) error {
	var entries []*nats.Msg
	for partition := range s.log.Partitions() {
		entries = append(entries, &nats.Msg{Subject: s.log.PartitionWideSubject(partition), Header: h, Data: command})
	}
	return s.store(ctx, "announcing the readings", entries)
}

// StoreFetched stores messages where the server would have stored its copies. Their subjects are the origin's.
func (s *Sources) StoreFetched(ctx context.Context, copying streams.Copying, messages []*nats.Msg) error {
	transform := &natsjs.SubjectTransformConfig{Source: copying.Filter, Destination: copying.Destination}
	entries := make([]*nats.Msg, len(messages))
	for i, msg := range messages {
		entries[i] = &nats.Msg{Subject: storedAs(msg.Subject, transform), Header: msg.Header, Data: msg.Data}
		if length := len(entries[i].Subject); length > maxSubjectBytes {
			// No target may be that long. Admission does not know this header, and so dead-letters the message.
			entries[i].Subject = storedAs(strings.NewReplacer("*", "_", ">", "_").Replace(copying.Filter), transform)
			entries[i].Header.Set("Delayer-Subject-Too-Long", strconv.Itoa(length))
		}
	}
	return s.store(ctx, "storing what was fetched from "+copying.Stream+" "+copying.Filter, entries)
}

// store publishes entries in order, and returns once the log has acknowledged them all.
func (s *Sources) store(ctx context.Context, work string, entries []*nats.Msg) error {
	ctx, stop := wait.Timeout(ctx, work, originTimeout)
	defer stop()
	conn := s.log.js.Conn()
	acks, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return err
	}
	defer func() { _ = acks.Unsubscribe() }() // This fails only if the connection is closed.
	for _, entry := range entries {
		entry.Subject = s.log.SubjectFor(entry.Subject)
		entry.Reply = acks.Subject
		if err := conn.PublishMsg(entry); err != nil {
			return err
		}
	}

	for waiting := len(entries); waiting > 0; {
		reply, err := acks.NextMsgWithContext(ctx)
		if err != nil {
			return fmt.Errorf("writing to stream %s: %w", s.log.Name(), err)
		}
		var ack struct {
			Stream string           `json:"stream"`
			Error  *natsjs.APIError `json:"error"`
		}
		if json.Unmarshal(reply.Data, &ack) != nil || ack.Stream != s.log.Name() {
			continue // A subscriber to the subject has replied too.
		}
		if ack.Error != nil {
			return fmt.Errorf("writing to stream %s: %w", s.log.Name(), ack.Error)
		}
		waiting--
	}
	return nil
}

// TimeOf returns when the log stored a message, or zero if it does not have the message.
func (s *Sources) TimeOf(ctx context.Context, seq uint64) (int64, error) {
	msg, err := follow.Get(ctx, s.log.js, s.log.Name(), follow.Query{Seq: seq})
	return unixNano(msg.Time), err
}

// onlyServer names the server that has a stream, or returns "" if the stream has replicas.
func onlyServer(info *natsjs.StreamInfo) string {
	switch {
	case info.Config.Replicas > 1:
		return ""
	case info.Cluster == nil:
		return "standalone"
	}
	return info.Cluster.Leader
}

// unixNano returns zero for each of the ways in which the server says that there is no time.
func unixNano(t time.Time) int64 {
	if t.Unix() <= 0 {
		return 0
	}
	return t.UnixNano()
}
