// Package chaos tests delayer on a real cluster. It runs three nats-servers and three sidecars as
// processes on loopback, and injects faults while simulated users keep up a steady load. Afterwards
// it checks every answer and every delivery against the promises in docs/reference/promises.md.
//
//	make chaos            # 30 minutes of faults; CHAOS='-for 2m -seed 7' passes flags to the test
//	make soak             # an hour without faults, in which memory, goroutines and disk use must not grow
//	make chaos-sources    # 100,000 sourced messages through faults, changes of the sources and a restore
//
// Without the -for flag the first two tests are skipped, and only the short tests run. Without the
// -orders flag the third has a tenth of its messages.
//
// The seed determines the faults and the workload, but not how the processes interleave, so the same
// seed may not reproduce a failure. A test that fails keeps its logs and the servers' stores.
//
// The parts are:
//
//   - cluster starts each process, and puts a link (a TCP proxy) on the connections between them.
//   - workload is the simulated users. Each user writes its calls and their answers to a trace.
//   - injector applies random faults to the processes and the links.
//   - audit adds the deliveries to the traces, and checks each trace against a model of the promises.
//
// The test of sources has a cluster too, and its own parts in place of the other three: shop publishes,
// sourceScenario takes the steps, and sourceAudit compares the target with the origins.
package chaos
