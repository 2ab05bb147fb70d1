// Package manual tests README.md, docs/*.md and examples/README.md: it runs their commands, and
// follows their links. "make test" installs the nats CLI for it, as "make nats-cli" does.
//
// # What runs
//
// Each indented block, and each fenced as sh or with no language, is commands. A page's commands run in
// order, with bash, in one new directory that has bin/delayer and a copy of deploy/. Each must
// exit with 0, which curl does not on an HTTP error. An export or a cd lasts for the page.
//
//   - A page gets an embedded nats-server, and a "delayer serve" unless it starts one itself first.
//     "nats-server -js" stands for that server, and --embedded takes its place.
//   - Each loopback address, default or written, becomes a free one. No other host may be named.
//   - The programs are delayer, nats, and the few in the variable programs.
//   - A command goes on in the background if it ends in &, or is "delayer serve", "delayer consume",
//     "delayer demo --serve", "nats sub" or "nats reply". The next waits until it is ready, and it
//     must not fail later. A serve or a demo first stops the one that has its HTTP address.
//   - A comment that starts with "prints " or "{" is what its command must print.
//
// In a block that does not run, and in a code span that starts with "delayer ", each command and
// flag of delayer must exist, and so must each target of make.
//
// # Markers
//
// A marker is an HTML comment on a line of its own, with a blank line between it and its block.
// These act where they stand, and the first two run a command that the page does not show:
//
//	<!-- test: run nats stream add ORDERS --subjects 'orders.>' --defaults -->
//	<!-- test: until delayer get orders.timeout order-41 | grep delivered -->   repeats it until it succeeds
//	<!-- test: fresh -->                     stops everything; what follows gets an empty server
//	<!-- test: no-sidecar -->                stops the sidecars; none runs until the page starts one
//
// The others are about the next block. A "TEXT" in quotes narrows one to the commands that have it.
//
//	<!-- test: skip REASON -->               it cannot run, and this is why
//	<!-- test: skip "TEXT" REASON -->
//	<!-- test: exit "TEXT" 3 -->             the exit status
//	<!-- test: background "TEXT" READY -->   it goes on, and is ready once it has printed READY
//	<!-- test: file rules.yaml -->           the block is written to this file
//	<!-- test: output -->                    the block is what the last command has printed
//	<!-- test: output "TEXT" -->             or the last that has the text, which may still be running
//	<!-- test: sample -->                    the block is neither commands nor output that can be had
//
// In output, any white space matches any other, "…" matches anything, and more may come before and after.
package manual
