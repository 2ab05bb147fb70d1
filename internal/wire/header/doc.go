// Package header is the grammar of the Delayer- headers. The sidecar, the client and the command all
// use it, so that they refuse the same things in the same words.
//
// It reads no clock. It does no I/O either, except that [LoadZone] reads the time zone database, as do
// the functions that call it: [Parse], [ParseMoment] and [NextRuns]. The tracker calls
// [ParseWithZones] instead.
//
// It is also the one grammar of times, durations, zones and whole numbers, wherever a user writes them:
// see [ParseTime], [ParseDuration], [LoadZone] and [ParseWhole]. A new spelling is a row in timeForms or
// durationForms.
//
// # Where a new header goes
//
//  1. In names.go, add a constant for its name, and list it in laterHeaders. A Delayer- header
//     that is not listed is refused as unknown, and level 1 refuses those in that list too.
//  2. In parse.go, add a field to [Command], and read the header in parser.command. Rules about which
//     headers go together are in parser.checkCombination.
//  3. In the tracker's admit.go, copy the field into the entry that the tracker applies.
//
// If the value has to stay with a pending message, it also needs a field in model.Content, which the
// tracker's internal/rows packs and package codec stores.
//
// These places list headers by name, so check whether the new one belongs there:
//
//   - sidecar/internal/dispatch/delivery.go adds the headers of a delivery, and removes a series' headers
//     from the dead letter of one of its runs.
//   - internal/wire/deadletter/retry.go removes the headers that a retry replaces.
//   - client/options.go, internal/wire/api/messages.go and internal/wire/transfer offer each header as an
//     option, as a field of a request, and in an export.
//
// Describe the header in docs/reference/headers.md.
//
// # Every instance must agree
//
// Each instance parses the same log, and must reach the same state, whatever its version. So a change of
// the grammar must depend on the format level, and a refusal is a [problem.Reason] with arguments, not a
// text. "Adding a header" in CONTRIBUTING.md has the steps.
package header
