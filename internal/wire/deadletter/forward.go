package deadletter

import (
	"time"

	"github.com/nats-io/nats.go"
)

// Again is the old name of RetryMsg.
//
//go:fix inline
func (l Letter) Again(repair Repair, seq uint64, stored time.Time) (*nats.Msg, error) {
	return l.RetryMsg(repair, seq, stored)
}

// CheckNamesake is the old name of CheckSameID.
//
//go:fix inline
func (r Repair) CheckNamesake(id string, pendingDue func() (time.Time, error)) error {
	return r.CheckSameID(id, pendingDue)
}
