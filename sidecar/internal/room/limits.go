package room

import (
	"github.com/nats-delayer/delayer/internal/natsx/streams"
)

// This file has the rules for streams with limits of their own. They are pure functions of the usage.

// allLimited reports whether each of the streams has a max_bytes. The server sets that much aside for them,
// so they need no ballast.
func allLimited(u *streams.Usage) bool {
	return u.Log.MaxBytes > 0 && u.Bodies.MaxBytes > 0 && u.Index.MaxBytes > 0
}

// totalBytes returns what the streams hold together.
func totalBytes(u *streams.Usage) int64 { return u.Log.Bytes + u.Bodies.Bytes + u.Index.Bytes }

// thresholds are sizes of one of the page store's streams, in bytes.
type thresholds struct {
	// Above scarce, checkpoints free storage early, so that garbage alone does not close the log.
	scarce int64
	// Above closing, the log is closed. It is opened again at or below opening.
	opening, closing int64
}

// thresholdsOf leaves a stream room for a full log, and a fifth for rewriting pages. A limit that was set by hand
// may be too small for that. If the log has no limit, no reserve would be enough. Only a refusal closes the log
// then, until the stream has room for what the log holds.
func thresholdsOf(pages, log streams.Fill) thresholds {
	if log.MaxBytes <= 0 {
		return thresholds{scarce: pages.MaxBytes / 10 * 7, opening: pages.MaxBytes - log.Bytes, closing: pages.MaxBytes}
	}
	closing := max(pages.MaxBytes-log.MaxBytes-pages.MaxBytes/5, pages.MaxBytes/4)
	return thresholds{scarce: closing / 10 * 7, opening: closing / 10 * 9, closing: closing}
}

// firstAbove returns the name of the first of the page store's streams that is above a threshold, or "".
func firstAbove(u *streams.Usage, threshold func(thresholds) int64) string {
	for _, pages := range []streams.Fill{u.Bodies, u.Index} {
		if pages.MaxBytes > 0 && pages.Bytes > threshold(thresholdsOf(pages, u.Log)) {
			return pages.Stream
		}
	}
	return ""
}

func isScarce(u *streams.Usage) bool {
	return firstAbove(u, func(t thresholds) int64 { return t.scarce }) != ""
}

func mustClose(u *streams.Usage) bool {
	return firstAbove(u, func(t thresholds) int64 { return t.closing }) != ""
}

// keepsClosed returns the name of a stream that is too full for the log to be opened, or "" if none is.
func keepsClosed(u *streams.Usage) string {
	if stream := firstAbove(u, func(t thresholds) int64 { return t.opening }); stream != "" {
		return stream
	}
	log := u.Log
	if log.MaxBytes > 0 && log.Bytes > log.MaxBytes/2 || log.MaxMsgs > 0 && log.Msgs > log.MaxMsgs/2 {
		return log.Stream
	}
	return ""
}
