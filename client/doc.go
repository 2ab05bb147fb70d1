// Package client schedules, cancels, moves and looks up delayed messages on NATS.
//
// A delayed message is stored in a JetStream stream, called the log, until it is due. The delayer
// sidecar ("delayer serve") then publishes it to its subject, where ordinary subscribers and streams
// receive it. This package is the Go API for the publisher's side:
//
//	delayer, err := client.New(conn) // conn is your *nats.Conn
//
//	// Deliver to orders.timeout in 15 minutes.
//	_, err = delayer.Schedule(ctx, "orders.timeout", data,
//		client.In(15*time.Minute), client.ID("order-42"))
//
//	// Take it back. The result says whether the cancel came in time.
//	result, err := delayer.Cancel(ctx, "orders.timeout", "order-42")
//
// The package is a convenience: any NATS client can do the same with headers and requests. It links
// neither the server nor the sidecar into your program.
//
// # Naming a message
//
// A message is identified by its subject together with its ID. Choose the ID with [ID], or use the
// one in the [Receipt]. Scheduling the same subject and ID again replaces the pending message.
//
// # Retries
//
// A consumer that fails on a JetStream message passes it to [Client.Retry], which has it delivered
// again after a backoff, and dead-letters it after the last attempt.
//
// # What needs a running sidecar
//
// Scheduling, retrying and [Client.PublishCancel] need only the log, which the sidecar creates when it
// first starts. If no sidecar answers, [Client.Cancel] and [Client.Move] still store the change, and return
// [ErrUnconfirmed] because its result is not known yet. The calls that look messages up, change them
// in bulk, pause them or set processors need a running sidecar. They wait up to 2 seconds for one to
// appear, which covers a restart.
//
// # Errors and timeouts
//
// The client checks subjects and options before it publishes, by the same rules as the sidecar. So a
// mistake returns [ErrInvalid] at once, where a raw publish would end as a dead letter. The client
// cannot check what depends on the sidecar's flags, such as --allow-targets.
//
// If a context has no deadline, each request times out after 10 seconds. A sidecar limits how many
// lists and bulk changes it works on at once. While it is too busy for one, the client asks again,
// and near the deadline it returns [ErrUnavailable].
//
// # Time zones
//
// The client looks zones up with [time.LoadLocation]. If your program runs where there is no time
// zone database, as in a minimal container image, scheduling [InZone] still works, but only the
// sidecar checks the name: a wrong one is dead-lettered. [NextRuns] needs the database for any zone
// but UTC, so import time/tzdata there.
package client
