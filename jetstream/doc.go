// Package jetstream is the sidecar's dealings with streams: it sets up its own, reads and cuts the
// log, appends records behind the fence, stores pages and manifests, and publishes to targets. It
// decides nothing about a message, and never creates or changes a user's stream.
package jetstream
