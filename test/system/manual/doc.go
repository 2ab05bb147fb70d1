// Package manual tests the Markdown pages: those at the top of the repository, those under docs/,
// and examples/README.md. It runs their commands, checks the names in the commands that it cannot
// run, and follows their links. It needs the nats CLI, which "make test" and "make nats-cli" install.
//
// # Which commands run
//
// A code block holds commands if it is indented, or if it is fenced as sh or with no language. A
// page's commands run in order with bash, in a new directory that has bin/delayer and a copy of
// deploy/. Each command must exit with 0, and curl is set up to fail on an HTTP error. An export or
// a cd lasts for the rest of the page.
//
//   - Each page gets an embedded nats-server. The command "nats-server -c deploy/nats-server.conf"
//     stands for that server, and "delayer serve --embedded" replaces it.
//   - Each page also gets a "delayer serve", unless the page starts a sidecar itself first.
//   - Every loopback address is replaced by a free one, whether it is written on the page or is a
//     flag's default. A command may not name any other host.
//   - A page may run only delayer, nats, and the programs in the variable programs.
//   - A command runs in the background if it ends in &, or if it is "delayer serve", "delayer consume",
//     "delayer demo --serve", "nats sub" or "nats reply". The next command waits until it is ready,
//     and it must not fail later.
//   - Before a serve or a demo starts, the sidecar that has the same HTTP address is stopped.
//   - If a command has a comment that starts with "prints " or "{", the command must print that text.
//
// Some commands do not run: those that are marked with skip, and those in code spans. In these,
// every subcommand and flag of delayer must exist, and so must every target of make.
//
// # Markers
//
// A marker is an HTML comment on a line of its own. Leave a blank line between a marker and its
// code block. These markers take effect where they stand, and need no code block:
//
//	<!-- test: run COMMAND -->      runs a command that the page does not show
//	<!-- test: until COMMAND -->    repeats such a command until it succeeds
//	<!-- test: fresh -->            stops everything, so that the next command gets an empty server
//	<!-- test: no-sidecar -->       stops the sidecars, and starts none until the page does
//
// The other markers apply to the next code block. With a "TEXT" in quotes, a marker applies only to
// the commands that contain that text.
//
//	<!-- test: skip REASON -->              the commands cannot run, for this reason
//	<!-- test: skip "TEXT" REASON -->       the same, for some of the commands
//	<!-- test: exit "TEXT" 3 -->            the command must exit with this status
//	<!-- test: background "TEXT" READY -->  the command keeps running, and is ready once it prints READY
//	<!-- test: file rules.yaml -->          the block is written to this file
//	<!-- test: output -->                   the last command must have printed the block
//	<!-- test: output "TEXT" -->            the same, for the last command that contains the text
//	<!-- test: sample -->                   the block is only an illustration, and is not checked
//
// When output is compared, any white space matches any other, and "…" matches anything. The command
// may print more before and after the expected text, and may still be running.
package manual
