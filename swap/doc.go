// Package swap lets a program that embeds the sidecar filter and change messages with its own code,
// and replace that code while messages flow.
//
// Write a [Processor], put it in a [Registry] with [Registry.Swap], and give the registry to the
// sidecar's Config. Call Swap again at any time to replace the processors. To let a config file
// name a processor of your own, use [Registry.Register].
//
// # What the sidecar uses
//
// The rest of the package is for the sidecar and is not part of the public API. It knows nothing
// of the tracker or the log.
//
//   - A [Chain] is an immutable list of processors. The registry holds the running chain, and each
//     batch of messages goes through one chain from start to end.
//   - A [VersionStore] keeps each config file that was applied, as a numbered version in a KV bucket.
//   - A [Manager] builds a chain from the newest version and swaps it into the registry. It also
//     checks files and does dry runs.
package swap
