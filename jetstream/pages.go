package jetstream

import (
	"context"
	"fmt"
	"math/bits"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/election"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
)

const (
	// maxPartBytes is the size above which a page is stored in several messages, called parts.
	maxPartBytes = 512 << 10
	// partsHeader gives the number of parts. It is set on the first part of a page that has several.
	partsHeader = "Delayer-Parts"
)

// Pages gives access to one partition's pages in one of the page store's streams.
//
// A page is written once with Put, and never changes. Pages are grouped in files and numbered within
// their file, and Delete removes a whole file. Pages is safe for concurrent use.
//
// It is for the sidecar, and is not part of the public API.
type Pages struct {
	js         natsjs.JetStream
	stream     natsjs.Stream
	streamName string
	// root followed by <file>.<page>.<part> is the subject of a part.
	root string
}

func (p Pages) subject(page streams.PageID, part int) string {
	return p.root + page.File + "." + strconv.Itoa(page.Number) + "." + strconv.Itoa(part)
}

// Describe names a page, for use in an error or a log line.
func (p Pages) Describe(page streams.PageID) string {
	return "page " + p.subject(page, 0) + " of stream " + p.streamName
}

// Put stores a page of any size. It splits a large page into parts.
func (p Pages) Put(ctx context.Context, page streams.PageID, data []byte) error {
	halfMaxPayload := max(int(p.js.Conn().MaxPayload()/2), 1)
	partBytes := min(maxPartBytes, halfMaxPayload)
	parts := (len(data) + partBytes - 1) / partBytes

	for part := range parts {
		start := part * partBytes
		end := min(start+partBytes, len(data))
		msg := &nats.Msg{Subject: p.subject(page, part), Data: data[start:end]}
		if part == 0 && parts > 1 {
			msg.Header = nats.Header{partsHeader: {strconv.Itoa(parts)}}
		}
		if err := p.putPart(ctx, msg); err != nil {
			return fmt.Errorf("writing to stream %s: %w", p.streamName, err)
		}
	}
	return nil
}

func (p Pages) putPart(ctx context.Context, msg *nats.Msg) error {
	// The next try has another file's name, so the work is known by the order of its size.
	work := "writing " + p.root + strconv.Itoa(bits.Len(uint(len(msg.Data))))
	ctx, stop := wait.Timeout(ctx, work, storeTimeout)
	defer stop()
	// A part that is stored twice does no harm.
	_, err := election.Resend(ctx, p.js, p.streamName, func(ctx context.Context) (*natsjs.PubAck, error) {
		return p.js.PublishMsg(ctx, msg)
	})
	return err
}

// Get returns a page. If the page or any of its parts is not stored, it returns
// streams.ErrPageMissing.
func (p Pages) Get(ctx context.Context, page streams.PageID) ([]byte, error) {
	data, header, err := p.getPart(ctx, p.subject(page, 0))
	if err != nil {
		return nil, err
	}
	parts, _ := strconv.Atoi(header.Get(partsHeader)) // A page with one part has no such header.
	for part := 1; part < parts; part++ {
		more, _, err := p.getPart(ctx, p.subject(page, part))
		if err != nil {
			return nil, err
		}
		data = append(data, more...)
	}
	return data, nil
}

// getPart returns one part of a page. It accepts the part from any replica, because a page never
// changes and so cannot be stale. But a replica may be behind, so only the leader is believed when
// it says that the part is missing.
func (p Pages) getPart(ctx context.Context, subject string) ([]byte, nats.Header, error) {
	directCtx, stop := wait.Timeout(ctx, "reading "+subject, attemptTimeout)
	direct, err := p.stream.GetLastMsgForSubject(directCtx, subject)
	stop()
	if err == nil {
		return direct.Data, direct.Header, nil
	}

	msg, err := follow.Get(ctx, p.js, p.streamName, follow.Query{LastOn: subject})
	if err != nil {
		return nil, nil, err
	}
	if msg.Seq == 0 {
		return nil, nil, streams.ErrPageMissing
	}
	return msg.Data, parseHeadersLeniently(msg.Headers), nil
}

// List returns the set of stored pages. It can miss a page if another instance writes or deletes
// pages at the same time.
func (p Pages) List(ctx context.Context) (map[streams.PageID]bool, error) {
	return p.list(ctx, "*", "*")
}

// ListFirst is like List, but returns only the first page of each file, which costs far less.
func (p Pages) ListFirst(ctx context.Context) (map[streams.PageID]bool, error) {
	return p.list(ctx, "*", "0")
}

// ListFile is like List, but returns only the pages of one file.
func (p Pages) ListFile(ctx context.Context, file string) (map[streams.PageID]bool, error) {
	return p.list(ctx, file, "*")
}

// list returns the pages whose file and number match two subject tokens.
func (p Pages) list(ctx context.Context, fileToken, numberToken string) (map[streams.PageID]bool, error) {
	const firstPart = ".0"
	subjects, err := listSubjects(ctx, p.js, p.stream, p.root+fileToken+"."+numberToken+firstPart)
	if err != nil {
		return nil, err
	}

	pages := make(map[streams.PageID]bool, len(subjects))
	for subject := range subjects {
		fileAndNumber := strings.TrimSuffix(strings.TrimPrefix(subject, p.root), firstPart)
		file, digits, _ := strings.Cut(fileAndNumber, ".")
		if number, err := strconv.Atoi(digits); err == nil {
			pages[streams.PageID{File: file, Number: number}] = true
		}
	}
	return pages, nil
}

// listSubjects asks a stream's leader how many messages each subject has that matches a filter.
func listSubjects(
	ctx context.Context, js natsjs.JetStream, stream natsjs.Stream, filter string,
) (map[string]uint64, error) {
	ctx, stop := wait.Timeout(ctx, "listing "+filter, storeTimeout)
	defer stop()
	name := stream.CachedInfo().Config.Name
	info, err := election.Await(ctx, js, name, func(ctx context.Context) (*natsjs.StreamInfo, error) {
		info, err := stream.Info(ctx, natsjs.WithSubjectFilter(filter))
		if err != nil {
			return nil, err
		}
		return info, follow.RequireLeader(info)
	})
	if err != nil {
		return nil, fmt.Errorf("listing stream %s: %w", name, err)
	}
	return info.State.Subjects, nil
}

// Delete removes all the pages of a file.
func (p Pages) Delete(ctx context.Context, file string) error {
	ctx, stop := wait.Timeout(ctx, "deleting "+p.root+file, storeTimeout)
	defer stop()
	if err := purge(ctx, p.js, p.stream, natsjs.WithPurgeSubject(p.root+file+".>")); err != nil {
		return fmt.Errorf("deleting from stream %s: %w", p.streamName, err)
	}
	return nil
}
