// Command bench measures delayer beside its peers, in one run, as separate processes on loopback.
// docs/performance.md has the method. It is a module of its own, so that peers' libraries stay out
// of users' builds.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"syscall"
)

type options struct {
	bin      string
	profiles string
	repeats  int
	only     *regexp.Regexp
	peers    *regexp.Regexp
}

func main() {
	o := options{only: regexp.MustCompile(""), peers: regexp.MustCompile("")}
	flag.StringVar(&o.bin, "bin", "../../bin", "directory that holds delayer and nats-server")
	flag.StringVar(&o.profiles, "profiles", "", "directory for CPU profiles of the sidecar and the server")
	flag.IntVar(&o.repeats, "repeats", 3, "runs of each workload for each peer")
	flag.TextVar(o.only, "only", regexp.MustCompile(""), "run only the workloads that match")
	flag.TextVar(o.peers, "peers", regexp.MustCompile(""), "run only the peers that match")
	flag.Parse()
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(o options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	results := samples{}
	for _, w := range workloads {
		if !o.only.MatchString(w.name) {
			continue
		}
		// The peers take turns, so that a noisy minute falls on all of them.
		for repeat := range o.repeats {
			for _, p := range peers {
				if !o.peers.MatchString(p.name()) {
					continue
				}
				figures, err := measure(ctx, o, w, p)
				if err != nil {
					return fmt.Errorf("%s, %s: %w", w.name, p.name(), err)
				}
				fmt.Fprintf(os.Stderr, "%s %d/%d, %s: %v\n", w.name, repeat+1, o.repeats, p.name(), figures)
				results.add(p.name(), figures)
			}
		}
	}
	fmt.Print(results.table())
	return nil
}
