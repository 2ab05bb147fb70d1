package swap

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const (
	versionRoot   = "processors."
	versionFormat = 2
	// keptDigests is how many digests of earlier versions each version lists.
	keptDigests = 500
)

// VersionStore keeps the versions of the config file in the control bucket, under the keys
// processors.1, processors.2 and so on. It is for the sidecar and is not part of the public API.
//
// A version is added by creating the key with the next number. Only one writer can create a key,
// so this works as a compare-and-set. A VersionStore is safe for concurrent use.
type VersionStore struct {
	js       natsjs.JetStream
	bucket   provision.Bucket
	identity conf.Identity
	// lost is set by the Manager while the bucket has lost its versions. Add then stores even a
	// file with no processors, because that is how an operator says to go on without any.
	lost atomic.Bool
	// ignoreFrom is the first revision at which a version of format 1 is ignored, or 0 if none is.
	ignoreFrom atomic.Uint64
	// scanned is the result of the last scan, which holds until another version is written.
	scanned atomic.Pointer[head]
	// changed is raised when the newest version may have changed.
	changed wait.Signal
}

// head describes the end of the list of versions.
type head struct {
	// newest is the newest version that is not ignored.
	newest processing.Version
	// ignored has the ignored versions that were written after it.
	ignored []processing.Version
	// ignoreFrom is the boundary by which they were told apart.
	ignoreFrom uint64
}

// nextNumber returns the number for a new version. It passes over those of ignored versions.
func (h *head) nextNumber() uint64 {
	highest := h.newest.Number
	for _, version := range h.ignored {
		highest = max(highest, version.Number)
	}
	return highest + 1
}

// NewVersionStore returns the store in a control bucket, which must exist. It is for the sidecar
// and is not part of the public API.
func NewVersionStore(js natsjs.JetStream, bucket provision.Bucket, identity conf.Identity) *VersionStore {
	return &VersionStore{js: js, bucket: bucket, identity: identity, changed: wait.NewSignal()}
}

// IgnoreFormat1After has the store ignore each version of format 1 at a higher revision of the
// control bucket. A released binary that starts or thaws after the move to format level 2 can write
// such a version before it stops. A running Manager goes back if it has loaded one.
func (s *VersionStore) IgnoreFormat1After(revision uint64) {
	if previous := s.ignoreFrom.Swap(revision + 1); previous != revision+1 {
		s.changed.Raise()
	}
}

func isIgnored(version *processing.Version, ignoreFrom uint64) bool {
	return version.Format == 1 && ignoreFrom > 0 && version.Revision >= ignoreFrom
}

func versionKey(number uint64) string {
	return versionRoot + strconv.FormatUint(number, 10)
}

// Newest returns the newest version, or the zero Version if there is none. It asks the stream's
// leader, so the answer is never stale.
func (s *VersionStore) Newest(ctx context.Context) (processing.Version, error) {
	head, err := s.readHead(ctx)
	return head.newest, err
}

// Get returns the version with the given number, or the zero Version if it is not stored.
func (s *VersionStore) Get(ctx context.Context, number uint64) (processing.Version, error) {
	version, err := s.readLast(ctx, versionKey(number))
	if isIgnored(&version, s.ignoreFrom.Load()) {
		return processing.Version{}, nil
	}
	return version, err
}

// Before returns the version that came before the given number, or the zero Version if there was
// none or it is no longer kept.
func (s *VersionStore) Before(ctx context.Context, number uint64) (processing.Version, error) {
	for ; number > 1; number-- {
		version, err := s.readLast(ctx, versionKey(number-1))
		if !isIgnored(&version, s.ignoreFrom.Load()) {
			return version, err
		}
	}
	return processing.Version{}, nil
}

func (s *VersionStore) readHead(ctx context.Context) (head, error) {
	ignoreFrom := s.ignoreFrom.Load()
	last, err := s.readLast(ctx, versionRoot+"*")
	if !isIgnored(&last, ignoreFrom) {
		return head{newest: last}, err
	}
	known := s.scanned.Load()
	if known != nil && known.ignoreFrom == ignoreFrom && known.ignored[len(known.ignored)-1].Revision == last.Revision {
		return *known, nil
	}

	found, err := s.scan(ctx, ignoreFrom)
	if err == nil && len(found.ignored) > 0 {
		s.scanned.Store(&found)
	}
	return found, err
}

// scan reads every version in the order of writing. The number of an ignored version does not lead
// to the newest, because a binary that was frozen for long can reuse a number that has been pruned.
func (s *VersionStore) scan(ctx context.Context, ignoreFrom uint64) (head, error) {
	found := head{ignoreFrom: ignoreFrom}
	query := follow.Query{Seq: 1, NextOn: s.bucket.Root + versionRoot + "*"}
	// A damaged version matters only if it is the newest.
	var damage error
	for {
		stored, err := follow.Get(ctx, s.js, s.bucket.Stream, query)
		if err != nil {
			return head{}, err
		}
		if stored.Seq == 0 {
			return found, damage
		}
		query.Seq = stored.Seq + 1

		version, err := s.decode(&stored)
		if isIgnored(&version, ignoreFrom) {
			found.ignored = append(found.ignored, version)
			continue
		}
		found.newest = version
		found.ignored = nil
		damage = err
	}
}

// readLast returns the version that was last written to a key that matches the pattern, even if it
// is ignored.
func (s *VersionStore) readLast(ctx context.Context, keyPattern string) (processing.Version, error) {
	stored, err := follow.Get(ctx, s.js, s.bucket.Stream, follow.Query{LastOn: s.bucket.Root + keyPattern})
	if stored.Seq == 0 {
		return processing.Version{}, err
	}
	return s.decode(&stored)
}

func (s *VersionStore) decode(stored *follow.StoredMessage) (processing.Version, error) {
	var version processing.Version
	err := json.Unmarshal(stored.Data, &version)
	// The format is checked first, because a newer format may be the reason for a decoding error.
	if version.Format > versionFormat {
		return processing.Version{}, fmt.Errorf(
			"version %d of the processors %w: it has format %d, and this delayer reads up to %d; upgrade delayer",
			version.Number, processing.ErrUnreadable, version.Format, versionFormat)
	}
	if err != nil || version.Number == 0 {
		return processing.Version{}, fmt.Errorf(
			"the version of the processors at sequence %d of stream %s %w; purge its subject from the stream",
			stored.Seq, s.bucket.Stream, processing.ErrUnreadable)
	}
	if version.Format == 1 {
		// This format names the version only in By. For any other By, the number stays 0.
		_, _ = fmt.Sscanf(version.By, processing.ByRollback, &version.RolledBackTo)
	}
	version.Time = stored.Time
	version.Revision = stored.Seq
	return version, nil
}

// watch raises the signal changed for each version that is stored, until the context ends.
func (s *VersionStore) watch(ctx context.Context, logger *slog.Logger) error {
	reader := follow.Reader{
		JetStream:     s.js,
		Log:           logger,
		Stream:        s.bucket.Stream,
		Filters:       []string{s.bucket.Root + versionRoot + "*"},
		Handle:        func(follow.Message) { s.changed.Raise() },
		Restart:       func() {},
		SlowHeartbeat: true,
	}
	return reader.Run(ctx)
}

// Add stores a file as the next version. It returns the newest version before and after the call,
// which are the same if the file has the processors of the newest version. The value of by is
// stored as [processing.Version.By].
//
// If precondition is not nil, it is given the newest version and can stop the change by returning
// an error. If another writer adds a version first, Add starts again.
func (s *VersionStore) Add(
	ctx context.Context, file *conf.File, by string, precondition func(newest *processing.Version) error,
) (before, after processing.Version, err error) {
	return s.RollBack(ctx, file, by, 0, precondition)
}

// RollBack is like Add, for a file that has the processors of an earlier version. It stores that
// version's number as [processing.Version.RolledBackTo].
func (s *VersionStore) RollBack(
	ctx context.Context, file *conf.File, by string, to uint64, precondition func(newest *processing.Version) error,
) (before, after processing.Version, err error) {
	backoff := wait.Backoff{Min: time.Millisecond, Max: 100 * time.Millisecond}
	for {
		head, err := s.readHead(ctx)
		if err != nil {
			return before, before, err
		}
		before = head.newest
		if s.changesNothing(file, &before) {
			return before, before, nil
		}
		if precondition != nil {
			if err := precondition(&before); err != nil {
				return before, before, err
			}
		}

		after = s.nextVersion(&before, file, by)
		after.Number = head.nextNumber()
		after.RolledBackTo = to
		err = s.create(ctx, &after, before.Revision)
		if err == nil {
			for number := before.Number + 1; number <= after.Number; number++ {
				s.pruneBehind(ctx, number)
			}
			return before, after, nil
		}
		if !provision.IsWriteConflict(err) || !backoff.Sleep(ctx) {
			return before, after, fmt.Errorf("storing version %d of the processors: %w", after.Number, err)
		}
	}
}

// changesNothing reports whether a file has the same processors as the newest version.
func (s *VersionStore) changesNothing(file *conf.File, newest *processing.Version) bool {
	if newest.Number == 0 {
		return len(file.Processors) == 0 && !s.lost.Load()
	}
	return newest.Digest == s.identity.Digest(file)
}

// nextVersion returns the version that holds the file and follows the previous version. It has no
// number yet.
func (s *VersionStore) nextVersion(previous *processing.Version, file *conf.File, by string) processing.Version {
	next := processing.Version{
		Format: versionFormat,
		By:     by,
		Name:   file.Name,
		Text:   file.Text,
		Digest: s.identity.Digest(file),
		Time:   time.Now(),
	}
	if previous.Number == 0 {
		return next
	}
	for _, digest := range previous.Earlier {
		if digest != previous.Digest {
			next.Earlier = append(next.Earlier, digest)
		}
	}
	next.Earlier = append(next.Earlier, previous.Digest)
	if excess := len(next.Earlier) - keptDigests; excess > 0 {
		next.Earlier = slices.Delete(next.Earlier, 0, excess)
	}
	return next
}

// create writes a version under its key, and fails if that key exists. previous is the revision of the
// version that it follows.
func (s *VersionStore) create(ctx context.Context, version *processing.Version, previous uint64) error {
	value, err := json.Marshal(version)
	if err != nil {
		return err
	}
	if err := s.makeRoom(ctx, len(value), previous); err != nil {
		// If another writer has just taken the room with this number, the publish reports that conflict.
		if rival, _ := s.readLast(ctx, versionKey(version.Number)); rival.Number == 0 {
			return err
		}
	}
	msg := s.bucket.PutMsg(versionKey(version.Number), value, 0)
	_, err = s.js.PublishMsg(ctx, msg, natsjs.WithExpectLastSequencePerSubject(0))
	if errors.Is(err, nats.ErrMaxPayload) || api.IsTooLarge(err) {
		return problem.New(problem.TooLarge, "the processors take %d bytes as JSON, which is too large for the server's "+
			"max_payload of %d, or for bucket %s; make the file smaller", len(value), s.js.Conn().MaxPayload(), s.bucket.Name)
	}
	return err
}

// pruneBehind removes the version that is one too many now that the newest has been stored. Errors
// are ignored, since the only harm is that one more version is kept.
//
// It purges the key's subject. A KV delete would leave a marker, which Newest would then read as
// the last version.
func (s *VersionStore) pruneBehind(ctx context.Context, newest uint64) {
	if newest <= processing.KeptVersions {
		return
	}
	stream, err := s.js.Stream(ctx, s.bucket.Stream)
	if err != nil {
		return
	}
	subject := s.bucket.Root + versionKey(newest-processing.KeptVersions)
	_ = stream.Purge(ctx, natsjs.WithPurgeSubject(subject))
}
