// Package jetstream is where delayer works with JetStream streams.
//
// # Provisioning
//
// A sidecar creates its streams when it first starts. To create them ahead of time instead, for
// example because the sidecar's login may not create streams, check the server with [CheckServer]
// and get the streams' configs from [Deployment.StreamConfigs]. Those are the package's public API.
//
// # The sidecar's part
//
// The other names are for the sidecar, and are not part of the public API. Outside programs cannot
// use them, and they may change in any version.
//
//   - [Log] is the stream of entries and records. It appends records, reads and truncates.
//   - [PageStore] stores the pages and the manifests of checkpoints.
//   - [Sources] manages the users' streams that feed the log.
//   - [RouteCache] finds out where the messages for a target subject go.
//   - [Sender] publishes messages to their targets, and reports what each target did.
//   - [Searcher] looks in a target stream for messages that may have been sent already.
//
// This package decides nothing about a message, and it never creates or changes a user's stream.
package jetstream
