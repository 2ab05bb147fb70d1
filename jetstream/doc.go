// Package jetstream is the sidecar's dealings with streams: it sets up the log and the dead-letter
// stream, reads the log, appends records behind the fence, and publishes to targets. It decides
// nothing about a message, and never creates or changes a user's stream.
package jetstream
