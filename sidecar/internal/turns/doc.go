// Package turns decides which messages get the turns of the rate limits, for all of an instance's partitions.
//
// Nothing is booked ahead. A turn goes through these states:
//
//	free ──a message passes the limit, or is first in line──▶ reserved ──a record releases the message──▶ spent
//	  ▲                                                          │
//	  └──────────────────────anything else happens───────────────┘
//
// A message that gets no turn is set aside in its tracker, and waits in a lane. A lane has the messages of one
// subject that need the same keys, in order. The lanes of a key form its line, in the order of their first
// messages. When the key has a free turn, that turn is reserved for the first lane, whose next message is offered
// to its dispatcher. So a backlog costs nothing while it waits.
//
// Lanes and lines are only in memory. A new owner builds them again, by passing the messages that are set aside
// through the processors. What has been spent is in the log, and [Limiter.Learn] takes it from there.
//
//	limiter.go   the rules, and what each key has spent
//	line.go      the lanes and the lines
//	regroup.go   the wait for the lines to be built again
//	share.go     one dispatcher's part: its offers and its alarms
//	pass.go      one batch's way through the limits
//	spending.go  one record's turns
package turns
