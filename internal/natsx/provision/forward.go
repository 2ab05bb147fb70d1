package provision

import (
	"time"

	"github.com/nats-io/nats.go"
)

// IsOvertaken is IsWriteConflict.
//
//go:fix inline
func IsOvertaken(err error) bool { return IsWriteConflict(err) }

// IsNear is IsNearLimit.
//
//go:fix inline
func IsNear(used uint64, limit int64) bool { return IsNearLimit(used, limit) }

// Put is PutMsg.
//
//go:fix inline
func (b Bucket) Put(key string, value []byte, ttl time.Duration) *nats.Msg {
	return b.PutMsg(key, value, ttl)
}

// Delete is DeleteMsg.
//
//go:fix inline
func (b Bucket) Delete(key string, ttl time.Duration) *nats.Msg { return b.DeleteMsg(key, ttl) }
