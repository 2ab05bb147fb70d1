// Command bench measures delayer beside its peers, in one run, as separate processes on loopback.
// docs/internals/performance.md has the method. It is a module of its own, so that peers' libraries stay out
// of users' builds.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"time"
)

type options struct {
	bin, profiles, page, keep string
	full, resume              bool
	repeats                   int
	only, peers               regexp.Regexp
}

func main() {
	var o options
	flag.StringVar(&o.bin, "bin", "../../bin", "directory that holds delayer and nats-server")
	flag.BoolVar(&o.full, "full", false, "run the long workloads too")
	flag.IntVar(&o.repeats, "repeats", 3, "runs of each workload for each peer")
	flag.TextVar(&o.only, "only", regexp.MustCompile(""), "run only the workloads that match")
	flag.TextVar(&o.peers, "peers", regexp.MustCompile(""), "run only the peers that match")
	flag.StringVar(&o.profiles, "profiles", "", "directory for CPU profiles of the sidecar and the server")
	flag.StringVar(&o.page, "write", "", "Markdown page whose table and chart to replace")
	flag.StringVar(&o.keep, "keep", "", "JSON file that keeps each finished workload's figures between invocations")
	flag.BoolVar(&o.resume, "resume", false, "skip the workloads that the -keep file has")
	worker := flag.Bool(workerFlag, false, "be asynq's worker, for the Redis address and NATS URL that follow")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if *worker {
		err = runAsynqWorker(flag.Arg(0), flag.Arg(1))
	} else {
		err = run(ctx, &o)
	}
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o *options) error {
	if o.resume && o.keep == "" {
		return errors.New("-resume needs -keep")
	}
	all, err := loadResults(o.keep)
	if err != nil {
		return err
	}
	// Also after a failure or an interrupt, which should not cost the runs before it.
	defer func() { fmt.Print(all.samples().table()) }()
	for _, w := range workloads {
		if w.long && !o.full || !o.only.MatchString(w.name) || o.resume && all[w.name] != nil {
			continue
		}
		measured, err := measureAll(ctx, o, w)
		if len(measured) > 0 {
			all[w.name] = measured
		}
		if err != nil {
			return err
		}
		if err := all.save(o.keep); err != nil {
			return err
		}
	}
	if o.page == "" {
		return nil
	}
	return all.write(o.page)
}

// measureAll has the peers take turns, so that a noisy minute falls on all of them.
func measureAll(ctx context.Context, o *options, w workload) (runs, error) {
	measured := runs{}
	repeats := min(o.repeats, cmp.Or(w.maxRepeats, o.repeats))
	// Each peer has a copy, so that a lead that proved too short for it does so only once.
	copies := slices.Repeat([]workload{w}, len(w.peers))
	for repeat := range repeats {
		for i, name := range w.peers {
			if !o.peers.MatchString(name) {
				continue
			}
			started := time.Now()
			f, err := measure(ctx, o, &copies[i], name)
			if errors.Is(err, errNotInstalled) {
				fmt.Fprintf(os.Stderr, "%s, %s: SKIPPED: %v\n", w.name, name, err)
				continue
			}
			if err != nil {
				return measured, fmt.Errorf("%s, %s: %w", w.name, name, err)
			}
			fmt.Fprintf(os.Stderr, "%s %d/%d, %s, in %.0f s: %v\n", w.name, repeat+1, repeats, name, time.Since(started).Seconds(), f)
			delete(f, none)
			measured[name] = append(measured[name], f)
		}
	}
	return measured, nil
}

// measure runs a workload on a fresh stage, again with more time if scheduling took too long.
func measure(ctx context.Context, o *options, w *workload, name string) (f figures, err error) {
	for range 3 {
		if f, err = measureOnce(ctx, o, *w, name); !errors.Is(err, errLeadTooShort) {
			break
		}
		fmt.Fprintf(os.Stderr, "%s, %s: scheduling needs a longer lead\n", w.name, name)
		w.lead *= 2
	}
	return f, err
}

func measureOnce(ctx context.Context, o *options, w workload, name string) (figures, error) {
	ctx, stop := context.WithTimeout(ctx, runTimeout)
	defer stop()
	s, err := newStage(o, w, name)
	if err != nil {
		return nil, err
	}
	defer s.close()
	if err := s.startServers(ctx); err != nil {
		return nil, err
	}
	if s.peer, err = starters[name](ctx, s); err != nil {
		return nil, err
	}
	return w.run(ctx, s)
}
