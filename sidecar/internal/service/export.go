package service

import (
	"cmp"
	"context"
	"errors"
	"math"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/tracker"
)

// One reply has about so many messages, or so many bytes. It shares a connection with barriers and records.
const (
	exportedAtOnce = 1024
	exportedBytes  = 1 << 20
)

func (s *Service) exportSubject(instance string) string {
	return s.Names.Inner("export", "for", instance)
}

// export goes by sequence, which is the same on every instance, and which a move does not change.
func (s *Service) export(ctx context.Context, _ string, body []byte) ([]byte, error) {
	request, selected, err := s.readExportRequest(body)
	if err != nil {
		return nil, err
	}
	return pursue(ctx, s, request.Partition, requestTimeout, func(instance string) ([]byte, error) {
		if instance == s.Instance {
			return s.exportHere(ctx, request, selected)
		}
		return callPeer(ctx, s, instance, func(ctx context.Context) ([]byte, error) {
			return api.CallRaw(ctx, s.conn, s.exportSubject(instance), body)
		})
	})
}

func (s *Service) exportForPeer(ctx context.Context, _ string, body []byte) ([]byte, error) {
	request, selected, err := s.readExportRequest(body)
	if err != nil {
		return nil, err
	}
	return s.exportHere(ctx, request, selected)
}

func (s *Service) readExportRequest(body []byte) (request api.ExportRequest, selected selection, err error) {
	if request, err = decode[api.ExportRequest](body); err != nil {
		return request, selected, err
	}
	if request.Partition < 0 || request.Partition >= s.Log.Partitions() {
		return request, selected, badRequest("partition %d: use 0 to %d", request.Partition, s.Log.Partitions()-1)
	}
	selected, err = s.selectionOf(request.Selection, "")
	return request, selected, cmp.Or(err, s.checkMeant(request.Subject))
}

func (s *Service) exportHere(ctx context.Context, request api.ExportRequest, selected selection) ([]byte, error) {
	partition, _ := s.Partition(request.Partition)
	if partition == nil {
		return nil, ErrMoved
	}
	last, err := s.Log.Last(ctx, request.Partition, "")
	if err != nil {
		return nil, err
	}
	sweep := &tracker.Sweep{Selector: selected.selector(), Next: request.From, UpTo: math.MaxUint64, Limit: exportedAtOnce}
	extract, err := partition.Extract(ctx, last, sweep, min(s.replyBudget(), exportedBytes))
	if err != nil {
		return nil, err
	}
	if err := s.browser.Fill(ctx, extract); errors.Is(err, checkpoint.ErrStale) {
		return nil, ErrMoved
	} else if err != nil {
		return nil, err
	}
	// The rows say what delayer's own headers did, so with those left out the largest message fits.
	for i := range extract.Bodies {
		extract.Messages[i].Fault = nil
		if body := &extract.Bodies[i]; body.Lost {
			body.Header = ""
		} else {
			body.Header = usersOf(body.Header)
		}
	}
	return codec.EncodeExported(&extract.Exported), nil
}

// usersOf keeps the packed headers that a delivery would have.
func usersOf(packed string) string {
	var kept strings.Builder
	for line := range strings.Lines(packed) {
		if name, _, _ := strings.Cut(line, ":"); header.IsUsers(name) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}
