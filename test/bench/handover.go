package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const defaultPartitions = 16

// handover has two instances hold 1M messages. Under a steady flow a third gets its share, and is then killed.
func handover(ctx context.Context, s *stage) (figures, error) {
	d, isDelayer := s.peer.(delayer)
	if !isDelayer {
		return steady(1000, figure{movedDelay: 99})(ctx, s)
	}
	third, err := d.growFleet(ctx)
	if err != nil {
		return nil, err
	}
	b := farAhead(1_000_000)
	if _, err := rate(ctx, d, b.count, b.count, func() error { return d.submit(ctx, b.jobs) }); err != nil {
		return nil, err
	}
	if err := sleepUntil(ctx, time.Now().Add(restTime)); err != nil {
		return nil, err
	}
	calm, err := s.runSteady(ctx, "calm", 1000)
	if err != nil {
		return nil, err
	}

	f := figures{unmovedP99: calm.millis(99)}
	var partitions []int
	moved, others, err := d.steadyAround(ctx, "move", &partitions, func() (err error) {
		started := time.Now()
		partitions, err = d.scale(ctx, "3")
		f[moveTime] = time.Since(started).Seconds()
		return err
	})
	if err != nil {
		return nil, err
	}
	f[movedDelay], f[besideMoveP99] = moved.millis(100), others.millis(99)

	orphaned, _, err := d.steadyAround(ctx, "kill", &partitions, func() error {
		third.sidecar.stop(os.Kill)
		return nil
	})
	f[killedDelay] = orphaned.last().Seconds()
	return f, err
}

// growFleet starts a second instance, and a third that stands by with nothing loaded.
func (d delayer) growFleet(ctx context.Context) (third delayer, _ error) {
	second, err := d.startSidecar(ctx)
	if err == nil {
		err = second.awaitReady(ctx)
	}
	if err == nil {
		_, err = d.scale(ctx, "2")
	}
	if err != nil {
		return third, err
	}
	return d.startSidecar(ctx)
}

// scale returns the partitions that moved.
func (d delayer) scale(ctx context.Context, count string) (partitions []int, _ error) {
	out, err := exec.CommandContext(ctx, filepath.Join(d.bin, "delayer"), "assign", "scale", count, "--no-context", "-s", d.url, "--json").CombinedOutput()
	var done struct{ Moves []struct{ Partition int } }
	if err != nil || json.Unmarshal(out, &done) != nil {
		return nil, fmt.Errorf("assign scale %s: %s", count, out)
	}
	for _, move := range done.Moves {
		partitions = append(partitions, move.Partition)
	}
	return partitions, nil
}

// steadyAround has an event come 2 s into a steady run, and tells the lateness in its partitions from the rest.
func (d delayer) steadyAround(ctx context.Context, name string, partitions *[]int, event func() error) (in, out lateness, _ error) {
	b := steadyBatch(name, 1000, steadyLead)
	var both errgroup.Group
	both.Go(func() error { return d.submit(ctx, b.paced(ctx, steadyLead)) })
	both.Go(func() error { return errors.Join(sleepUntil(ctx, b.start.Add(2*time.Second)), event()) })
	in, out = newLateness(), newLateness()
	if err := both.Wait(); err != nil {
		return in, out, err
	}
	err := d.auditInto(ctx, b, func(j job) lateness {
		hash := fnv.New32a()
		_, _ = hash.Write([]byte("delay." + j.subject()))
		if slices.Contains(*partitions, int(hash.Sum32()%defaultPartitions)) {
			return in
		}
		return out
	})
	if err == nil && in.micros.TotalCount() == 0 {
		err = errors.New("no message was in a partition that moved")
	}
	return in, out, err
}
