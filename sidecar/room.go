package sidecar

import (
	"cmp"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/sidecar/internal/room"
)

// historyBytes is about how much history a deployment remembers, unless its storage has a low limit.
const historyBytes = 96 << 20

// connectRoom builds the part that keeps room for deliveries when storage fills.
func (s *session) connectRoom(log *jetstream.Log) {
	in := s.instance
	s.room = room.NewKeeper(room.Config{
		Refusals:     in.refusals,
		Names:        in.names,
		Subjects:     s.layout.Subjects,
		Log:          log,
		BallastBytes: in.ballastBytes,
		Connect: func() (*nats.Conn, error) {
			return jetstream.ConnectExtra(private.Key{}, in.conn, "refusals")
		},
		OnPressure: func(pressure checkpoint.Pressure) {
			if changed := s.usage.SetPressure(pressure); changed {
				in.wakePartitions()
			}
		},
		Logger: in.logger,
	})
}

// historyLimit returns how much history each partition may keep.
func (s *session) historyLimit() int64 {
	total := min(historyBytes, cmp.Or(s.room.HistoryBytes(), historyBytes))
	return max(total/int64(s.streams.Log.Partitions()), 1)
}

// opensLog reports whether this is the instance that opens a closed log. An instance that runs alone need not wait
// until it has read the log and owns a partition.
func (s *session) opensLog() bool {
	live := s.member.Live()
	return s.keepsSources() || len(live) == 1 && live[0].ID == s.instance.id
}
