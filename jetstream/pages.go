package jetstream

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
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
	ctx, stop := context.WithTimeout(ctx, storeTimeout)
	defer stop()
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
		if _, err := p.js.PublishMsg(ctx, msg); err != nil {
			return fmt.Errorf("writing to stream %s: %w", p.streamName, err)
		}
	}
	return nil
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
	directCtx, stop := context.WithTimeout(ctx, attemptTimeout)
	defer stop()
	if msg, err := p.stream.GetLastMsgForSubject(directCtx, subject); err == nil {
		return msg.Data, msg.Header, nil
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
	ctx, stop := context.WithTimeout(ctx, storeTimeout)
	defer stop()
	const firstPart = ".0"
	info, err := p.stream.Info(ctx, natsjs.WithSubjectFilter(p.root+fileToken+"."+numberToken+firstPart))
	if err == nil {
		err = follow.RequireLeader(info)
	}
	if err != nil {
		return nil, fmt.Errorf("listing stream %s: %w", p.streamName, err)
	}

	pages := make(map[streams.PageID]bool, len(info.State.Subjects))
	for subject := range info.State.Subjects {
		fileAndNumber := strings.TrimSuffix(strings.TrimPrefix(subject, p.root), firstPart)
		file, digits, _ := strings.Cut(fileAndNumber, ".")
		if number, err := strconv.Atoi(digits); err == nil {
			pages[streams.PageID{File: file, Number: number}] = true
		}
	}
	return pages, nil
}

// Delete removes all the pages of a file.
func (p Pages) Delete(ctx context.Context, file string) error {
	ctx, stop := context.WithTimeout(ctx, storeTimeout)
	defer stop()
	if err := p.stream.Purge(ctx, natsjs.WithPurgeSubject(p.root+file+".>")); err != nil {
		return fmt.Errorf("deleting from stream %s: %w", p.streamName, err)
	}
	return nil
}
