// Command bench measures delayer and its peers in one run, as separate processes on loopback. A peer
// is any way to get messages into the target stream: delayer, its released version, nats-server's
// built-in scheduler, asynq, or plain publishing. docs/internals/performance.md has the method.
//
// workloads.go lists what is measured, and metrics.go lists the rows of the resulting table.
//
// It is a module of its own, so that the peers' libraries stay out of users' builds.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"time"
)

// options are the command's flags.
type options struct {
	binDir         string
	releasedBinary string
	profileDir     string
	page           string
	keepFile       string
	full           bool
	resume         bool
	repeats        int
	scale          float64
	only           regexp.Regexp
	peers          regexp.Regexp
}

func main() {
	var o options
	flag.StringVar(&o.binDir, "bin", "../../bin", "directory that holds delayer and nats-server")
	flag.StringVar(&o.releasedBinary, "released", "", "the released delayer, to measure as one more peer")
	flag.BoolVar(&o.full, "full", false, "run the long workloads too")
	flag.IntVar(&o.repeats, "repeats", 3, "how often to run each workload for each peer")
	flag.Float64Var(&o.scale, "scale", 1, "multiply the sizes of the shapes by this, for a trial")
	flag.TextVar(&o.only, "only", regexp.MustCompile(""), "run only the workloads that match")
	flag.TextVar(&o.peers, "peers", regexp.MustCompile(""), "run only the peers that match")
	flag.StringVar(&o.profileDir, "profiles", "", "directory for CPU profiles of the sidecar and the server")
	flag.StringVar(&o.page, "write", "", "Markdown page whose tables and chart to replace")
	flag.StringVar(&o.keepFile, "keep", "", "JSON file that keeps each finished workload's figures between invocations")
	flag.BoolVar(&o.resume, "resume", false, "skip the workloads that the -keep file has")
	isWorker := flag.Bool(workerFlag, false, "be asynq's worker, for the Redis address and NATS URL that follow")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if *isWorker {
		err = runAsynqWorker(flag.Arg(0), flag.Arg(1))
	} else {
		err = run(ctx, &o)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o *options) error {
	if o.resume && o.keepFile == "" {
		return errors.New("-resume needs -keep")
	}
	if o.scale <= 0 || o.scale > 1 {
		return fmt.Errorf("-scale is %g, but must be above 0 and at most 1", o.scale)
	}
	if o.scale != 1 && (o.page != "" || o.keepFile != "") {
		return errors.New("the rows name their sizes, so -scale cannot go with -write or -keep")
	}
	all, err := loadResults(o.keepFile)
	if err != nil {
		return err
	}
	// The report is printed after a failure or an interrupt too, so that earlier figures are not lost.
	defer func() { fmt.Print(all.samples().terminalReport()) }()
	for _, w := range workloads {
		alreadyMeasured := o.resume && all[w.name] != nil
		if !o.selects(w) || alreadyMeasured {
			continue
		}
		measured, err := measurePeers(ctx, o, w)
		if len(measured) > 0 {
			all[w.name] = measured
		}
		if err != nil {
			return err
		}
		if err := all.save(o.keepFile); err != nil {
			return err
		}
	}
	if o.page == "" {
		return nil
	}
	return all.writePage(o.page)
}

// selects reports whether a workload is to run. The yardstick runs with any workload that needs it.
func (o *options) selects(w workload) bool {
	named := func(w workload) bool { return (o.full || !w.long) && o.only.MatchString(w.name) }
	needsYardstick := func(w workload) bool { return w.needsYardstick && named(w) }
	return named(w) || w.name == yardstickName && slices.ContainsFunc(workloads, needsYardstick)
}

// measurePeers measures a workload for each of its peers. Each repeat goes through all the peers, so
// that a noisy minute affects all of them.
func measurePeers(ctx context.Context, o *options, w workload) (figuresByPeer, error) {
	repeats := o.repeats
	if w.maxRepeats > 0 {
		repeats = min(repeats, w.maxRepeats)
	}
	// Each peer has its own copy of the workload, so a lead that was too short for it stays longer.
	copies := map[string]*workload{}
	measured := figuresByPeer{}
	for repeat := range repeats {
		for _, peerName := range peerOrder(o, w, repeat) {
			if copies[peerName] == nil {
				copies[peerName] = new(w)
			}
			started := time.Now()
			f, err := measure(ctx, o, copies[peerName], peerName)
			if errors.Is(err, errNotInstalled) {
				fmt.Fprintf(os.Stderr, "%s, %s: SKIPPED: %v\n", w.name, peerName, err)
				continue
			}
			if err != nil {
				return measured, fmt.Errorf("%s, %s: %w", w.name, peerName, err)
			}
			delete(f, none)
			fmt.Fprintf(os.Stderr, "%s %d/%d, %s, in %.0f s: %v\n",
				w.name, repeat+1, repeats, peerName, time.Since(started).Seconds(), f)
			measured[peerName] = append(measured[peerName], f)
		}
	}
	return measured, nil
}

// peerOrder returns the peers to measure in one repeat of a workload. The released version runs
// right after delayer in one repeat and right before it in the next, so neither gains from its place.
func peerOrder(o *options, w workload, repeat int) []string {
	peers := slices.Clone(w.peers)
	if o.releasedBinary != "" && !w.notReleased {
		peers = slices.Insert(peers, slices.Index(peers, delayerName)+1-repeat%2, releasedName)
	}
	return slices.DeleteFunc(peers, func(name string) bool { return !o.peers.MatchString(name) })
}

// measure runs a workload for one peer. If scheduling took too long, it doubles the workload's lead
// and tries again.
func measure(ctx context.Context, o *options, w *workload, peerName string) (figures, error) {
	const tries = 3
	for range tries {
		f, err := measureOnce(ctx, o, *w, peerName)
		if !errors.Is(err, errLeadTooShort) {
			return f, err
		}
		fmt.Fprintf(os.Stderr, "%s, %s: scheduling needs a longer lead\n", w.name, peerName)
		w.lead *= 2
	}
	return nil, errLeadTooShort
}

// measureOnce runs each of a workload's measurements on a new testbed, and joins their figures.
func measureOnce(ctx context.Context, o *options, w workload, peerName string) (figures, error) {
	all := figures{}
	for _, m := range w.measurements {
		f, err := measureOnNewTestbed(ctx, o, w, peerName, m)
		if err != nil {
			return nil, err
		}
		maps.Copy(all, f)
	}
	return all, nil
}

func measureOnNewTestbed(ctx context.Context, o *options, w workload, peerName string, m measurement) (figures, error) {
	ctx, stop := context.WithTimeout(ctx, runTimeout)
	defer stop()
	bed, err := newTestbed(o, w, peerName)
	if err != nil {
		return nil, err
	}
	defer bed.close()
	if err := bed.startServers(ctx); err != nil {
		return nil, err
	}
	bed.peer, err = peerStarters[peerName](ctx, bed)
	if err != nil {
		return nil, err
	}
	return m(ctx, bed)
}
