package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

const (
	// farRoundTrip is how far the sidecar is from the server. The publishers and the audit stay near it.
	farRoundTrip  = 50 * time.Millisecond
	farPartitions = 256
	// farSubjects is so many that every partition has some of them.
	farSubjects = 16 * farPartitions
	// farStartTimeout ends the wait for a sidecar that never becomes ready.
	farStartTimeout = time.Minute
)

// startsFromAfar measures a first start with the most partitions, a clean stop with pending messages in
// each of them, and the start after that. It divides each time by the measured round trip.
func startsFromAfar(ctx context.Context, bed *testbed) (figures, error) {
	roundTrip, err := bed.link.roundTrip()
	if err != nil {
		return nil, err
	}
	inRoundTrips := func(since time.Time) float64 { return float64(time.Since(since)) / float64(roundTrip) }
	f := figures{measuredRoundTrip: millis(roundTrip)}

	// The testbed's sidecar has the default number of partitions, so it makes way for a new deployment.
	near, _ := bed.peer.(delayer)
	near.sidecar.stop(os.Interrupt)
	if err := deleteDeployment(ctx, bed); err != nil {
		return nil, err
	}
	started := time.Now()
	d, err := startSidecar(ctx, bed, "--partitions", strconv.Itoa(farPartitions))
	if err != nil {
		return nil, err
	}
	if err := awaitReadyClosely(ctx, d); err != nil {
		return nil, err
	}
	f[farFirstStart] = inRoundTrips(started)

	b := dueTomorrow(4 * farSubjects)
	b.subjects = farSubjects
	if err := scheduleAll(ctx, d, b); err != nil {
		return nil, err
	}
	started = time.Now()
	d.sidecar.stop(os.Interrupt)
	f[farStop] = inRoundTrips(started)
	if err := expectCheckpoints(ctx, bed); err != nil {
		return nil, err
	}

	started = time.Now()
	if err := d.sidecar.start(ctx); err != nil {
		return nil, err
	}
	if err := awaitReadyClosely(ctx, d); err != nil {
		return nil, err
	}
	f[farRestart] = inRoundTrips(started)
	return f, expectPending(ctx, d, b.count)
}

func deleteDeployment(ctx context.Context, bed *testbed) error {
	lister := bed.js.StreamNames(ctx)
	var names []string
	for name := range lister.Name() {
		names = append(names, name)
	}
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return name == targetStream }) {
		if err := bed.js.DeleteStream(ctx, name); err != nil {
			return err
		}
	}
	return lister.Err()
}

// awaitReadyClosely is like awaitReady, but asks so often that the time of its return is a measurement.
func awaitReadyClosely(ctx context.Context, d delayer) error {
	ctx, stop := context.WithTimeout(ctx, farStartTimeout)
	defer stop()
	for {
		_, err := httpGet(ctx, "http://"+d.httpAddress+"/readyz")
		if err == nil {
			return nil
		}
		if sleepUntil(ctx, time.Now().Add(farRoundTrip/5)) != nil {
			return fmt.Errorf("waiting for the sidecar: %w", err)
		}
	}
}

// expectCheckpoints fails unless every partition has written a checkpoint.
func expectCheckpoints(ctx context.Context, bed *testbed) error {
	index, err := bed.js.Stream(ctx, "DELAYER_INDEX")
	if err != nil {
		return err
	}
	info, err := index.Info(ctx, natsjs.WithSubjectFilter("_DELAYER.*.manifest"))
	if err != nil {
		return err
	}
	for subject, manifests := range info.State.Subjects {
		// Each partition begins with one empty manifest.
		if manifests == 1 {
			return fmt.Errorf("the sidecar stopped with no checkpoint on %s", subject)
		}
	}
	return nil
}
