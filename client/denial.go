package client

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/denial"
)

// unlessDenied calls request, which publishes to subject and waits for a reply, with a time limit.
// It returns early if the login may not publish there.
func unlessDenied(
	ctx context.Context, conn *nats.Conn, subject string, limit time.Duration, request func(context.Context) error,
) error {
	isOwn := func(err error) bool { return isDenialOf(err, subject) }
	return unlessDeniedAs(ctx, conn, isOwn, limit, request)
}

// unlessDeniedAs is like unlessDenied, for a request that publishes to several subjects. isOwn reports
// whether an error, which may be nil, is the denial of one of them.
func unlessDeniedAs(
	ctx context.Context, conn *nats.Conn, isOwn func(error) bool, limit time.Duration, request func(context.Context) error,
) error {
	ctx, stop := context.WithTimeout(ctx, limit)
	defer stop()
	return denial.Unless(ctx, conn, isOwn, request)
}

func isDenialOf(err error, subject string) bool {
	return isDenial(err) && strings.Contains(err.Error(), "Publish to "+strconv.Quote(subject))
}

func isDenial(err error) bool { return errors.Is(err, nats.ErrPermissionViolation) }
