package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"os/exec"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const defaultPartitions = 16

// handover measures lateness while partitions change their owner. Two instances hold 1M messages.
// Under a steady load, a third instance is given its share of the partitions, and is later killed.
func handover(ctx context.Context, bed *testbed) (figures, error) {
	d, isDelayer := bed.peer.(delayer)
	if !isDelayer {
		return steady(1000, percentiles{movedDelay: 99})(ctx, bed)
	}
	third, err := d.growFleet(ctx)
	if err != nil {
		return nil, err
	}
	if err := scheduleAll(ctx, d, dueTomorrow(1_000_000)); err != nil {
		return nil, err
	}
	if err := sleepUntil(ctx, time.Now().Add(restTime)); err != nil {
		return nil, err
	}
	calm, err := runSteady(ctx, bed, "calm", 1000)
	if err != nil {
		return nil, err
	}
	f := figures{unmovedP99: calm.millis(99)}

	var moved []int
	b, err := d.steadyWithEvent(ctx, "move", func() (err error) {
		started := time.Now()
		moved, err = d.scale(ctx, "3")
		f[moveTime] = time.Since(started).Seconds()
		return err
	})
	if err != nil {
		return nil, err
	}
	inMoved, inOthers, err := d.auditByPartition(ctx, b, moved)
	if err != nil {
		return nil, err
	}
	f[movedDelay] = inMoved.millis(100)
	f[besideMoveP99] = inOthers.millis(99)

	b, err = d.steadyWithEvent(ctx, "kill", func() error {
		third.sidecar.stop(os.Kill)
		return nil
	})
	if err != nil {
		return nil, err
	}
	inMoved, _, err = d.auditByPartition(ctx, b, moved)
	f[killedDelay] = inMoved.most().Seconds()
	return f, err
}

// growFleet starts a second instance and gives it half of the partitions. It then starts a third,
// which stands by with nothing loaded, and returns that one.
func (d delayer) growFleet(ctx context.Context) (delayer, error) {
	second, err := startSidecar(ctx, d.bed)
	if err != nil {
		return delayer{}, err
	}
	if err := second.awaitReady(ctx); err != nil {
		return delayer{}, err
	}
	if _, err := d.scale(ctx, "2"); err != nil {
		return delayer{}, err
	}
	return startSidecar(ctx, d.bed)
}

// scale sets the number of instances, and returns the partitions that moved.
func (d delayer) scale(ctx context.Context, count string) ([]int, error) {
	cmd := exec.CommandContext(ctx, d.sidecar.path, "assign", "scale", count, "--no-context", "-s", d.bed.url, "--json")
	out, err := cmd.CombinedOutput()
	var result struct{ Moves []struct{ Partition int } }
	if err != nil || json.Unmarshal(out, &result) != nil {
		return nil, fmt.Errorf("assign scale %s: %s", count, out)
	}
	var partitions []int
	for _, move := range result.Moves {
		partitions = append(partitions, move.Partition)
	}
	return partitions, nil
}

// steadyWithEvent submits a steady load, calls event 2 s into it, and returns the load's batch.
func (d delayer) steadyWithEvent(ctx context.Context, name string, event func() error) (*batch, error) {
	b := steadyBatch(name, 1000, steadyLead)
	var both errgroup.Group
	both.Go(func() error { return d.submit(ctx, b.paced(ctx, steadyLead)) })
	both.Go(func() error {
		if err := sleepUntil(ctx, b.start.Add(2*time.Second)); err != nil {
			return err
		}
		return event()
	})
	return b, both.Wait()
}

// auditByPartition audits a batch, and returns the lateness inside and outside some partitions.
func (d delayer) auditByPartition(ctx context.Context, b *batch, partitions []int) (inside, outside lateness, _ error) {
	inside = newLateness()
	outside = newLateness()
	err := auditInto(ctx, d.bed.target, b, func(j job) lateness {
		if slices.Contains(partitions, partitionOf(j)) {
			return inside
		}
		return outside
	})
	if err == nil && inside.micros.TotalCount() == 0 {
		err = errors.New("no message was in a partition that moved")
	}
	return inside, outside, err
}

// partitionOf repeats the hash of the log's subject transform.
func partitionOf(j job) int {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte("delay." + j.subject()))
	return int(hash.Sum32() % defaultPartitions)
}
