// Package dispatch takes a partition's messages from their due time to their delivery.
//
// The work goes in rounds. A round takes the messages that are due, as one batch for each subject, and
// moves each batch through these steps. [Dispatcher.Step], in round.go, calls them in this order.
//
//  1. Select (round.go). Ask the tracker what is due, and get the bodies. window.go limits how much all
//     partitions have in flight, and prefetch.go has the bodies in memory by then. distance.go makes
//     rounds larger if the server is far away, and retries.go limits the attempts at targets that refuse.
//     congestion.go keeps rounds from overlapping while records are slow.
//  2. Prepare (prepare.go). Run the processors (process.go), find each target's stream, and look there
//     for messages that may have been sent already (search.go). The result is a plan for each message.
//     admit.go then holds back what core subscribers may not be sent yet (pacer.go, reply.go).
//  3. Barrier (barrier.go). Wait until the mirror of the cancellation bucket is up to date, and check
//     each message against the blocks. lookups.go limits what waits for the bucket to be asked.
//  4. Release (release.go). Write the plans to the log as a record, and wait until it is read back. The
//     tracker applies it, and releases only the messages that are still pending at that place in the log.
//  5. Send (send.go). Publish what the tracker released. delivery.go builds the messages.
//  6. Settle (settle.go). Write what each target did into the next record.
//
// A message that a rate limit stops in step 2 is set aside in step 4, and selected again at its turn (turns.go).
//
// Processors in shadow mode get a copy of each message that has ended (shadow.go, shadow_queue.go).
//
// Nothing is decided before step 4. Until then a cancel simply wins, and the plan is ignored. A cancel
// that comes after the release waits for the settle. Package tracker has those rules.
//
// Different subjects can be at different steps, so a slow processor or target holds up only its own.
// room.go and waiting.go keep it from filling the memory or taking the place of the others.
// Whatever waits runs on another goroutine, and reports back with an [Event].
package dispatch
