package api

import (
	"errors"
	"fmt"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// LogFull is the code of a request that the log had no room for.
const LogFull = "log_full"

// The limits of the account, the server and the stream.
const (
	errCodeAccountFull natsjs.ErrorCode = 10002
	errCodeServerFull  natsjs.ErrorCode = 10023
	errCodeStreamFull  natsjs.ErrorCode = 10077
)

// IsFull reports whether JetStream refused a write for want of room.
func IsFull(err error) bool {
	var refusal *natsjs.APIError
	return errors.As(err, &refusal) &&
		(refusal.ErrorCode == errCodeAccountFull || refusal.ErrorCode == errCodeServerFull || refusal.ErrorCode == errCodeStreamFull)
}

// LogFullText explains the server's refusal.
func LogFullText(stream, refusal string) string {
	return fmt.Sprintf("stream %s is full (%s), so nothing was stored; try again, since a running sidecar makes what room it can, or raise that limit", stream, refusal)
}
