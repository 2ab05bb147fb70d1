// Package chaos runs three nats-servers and three sidecars as processes on loopback, harms them under a steady
// load, and then holds every answer and every delivery against the promises.
//
//	make chaos    # 30 minutes of faults; CHAOS='-for 2m -seed 7' passes flags on
//	make soak     # an hour with none, which memory, goroutines and disk must outlast unchanged
//
// The seed fixes the faults and the work, but not how the processes interleave. A run that fails keeps its logs and stores.
package chaos
