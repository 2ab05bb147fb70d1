package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

// maxShownMatches is how many of a key's readings "block ls" prints.
const maxShownMatches = 3

// blockTarget returns what the arguments or --tag name.
func blockTarget(d *remote.Deployment, tag string, args []string) (blockkey.Target, error) {
	if len(args) == 0 {
		return blockkey.ForTag(tag)
	}
	subject, err := d.ParseTarget(args[0])
	return blockkey.Target{Subject: subject, ID: header.Trim(args[1])}, err
}

// subjectAndIDOr accepts a subject and an ID, or else exactly one of the flags with these names.
func subjectAndIDOr(flags ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		given := 0
		for _, name := range flags {
			if isGiven(cmd.Flags().Lookup(name)) {
				given++
			}
		}
		switch {
		case given == 0:
			return argCount(2, 2)(cmd, args)
		case given > 1 || len(args) > 0:
			return fmt.Errorf("name the block in one way only, since a tag covers every subject; usage: %s", cmd.UseLine())
		}
		return nil
	}
}

type blockCommand struct {
	tag      string
	lifetime time.Duration
}

func newBlock(g *globals) *cobra.Command {
	c := &blockCommand{}
	cmd := &cobra.Command{
		Use:   "block (SUBJECT ID | --tag TAG)",
		Short: "Cancel matching messages as they come due",
		Long: `Block an ID on one subject, or a tag on every subject. Each matching message that comes
due while the block is in place is cancelled, whenever it was scheduled. The ID of a series blocks
all its runs.

The block lasts until "delayer unblock", or as long as --for says. That replaces the time of an
earlier block. No sidecar needs to be running, if the login may write to the bucket.`,
		Example: `  delayer block orders.timeout order-42
  delayer block --tag user.7 --for 2h
  delayer block ls`,
		Args: subjectAndIDOr("tag"),
		RunE: g.connected(c.run),
	}
	flags := cmd.Flags()
	flags.Var(selectorFlag{&c.tag}, "tag", "block the messages with this tag, on every subject")
	flags.Var(newDurationFlag(&c.lifetime, 0), "for", "lift the block after this long")
	cmd.AddCommand(newBlockLs(g))
	return cmd
}

func (c *blockCommand) run(ctx context.Context, d *remote.Deployment, p printer, args []string) error {
	target, err := blockTarget(d, c.tag, args)
	if err != nil {
		return err
	}
	var options []client.BlockOption
	if c.lifetime > 0 {
		options = append(options, client.For(c.lifetime))
	}

	d.LeaveDenialsToClient()
	ctx, stop := d.WithTimeout(ctx)
	defer stop()
	var result client.BlockResult
	if target.Tag != "" {
		result, err = d.Client.BlockTag(ctx, target.Tag, options...)
	} else {
		result, err = d.Client.Block(ctx, target.Subject, target.ID, options...)
	}
	if err != nil {
		return err
	}
	reply := api.BlockReply{Result: api.Blocked, Key: result.Key, Expires: result.Expires, Lifted: result.Lifted}
	return show(p, reply, func(t *table) {
		t.linef("blocked %s until %s", matchText(api.BlockMatch(target)), untilText(reply.Expires, "lifted"))
		printLifted(t, reply.Lifted)
	})
}

type unblockCommand struct {
	tag string
	key string
}

func newUnblock(g *globals) *cobra.Command {
	c := &unblockCommand{}
	cmd := &cobra.Command{
		Use:   "unblock (SUBJECT ID | --tag TAG | --key KEY)",
		Short: "Lift a block",
		Long: `Lift the block of an ID or a tag, however its key is spelled. Messages that the block has
cancelled stay cancelled. No sidecar needs to be running, if the login may use the bucket.

The exit status is 3 if there was no such block.`,
		Example: `  delayer unblock orders.timeout order-42
  delayer unblock --tag user.7`,
		Args: subjectAndIDOr("tag", "key"),
		RunE: g.connected(c.run),
	}
	flags := cmd.Flags()
	flags.Var(selectorFlag{&c.tag}, "tag", "lift the block of this tag")
	flags.Var(selectorFlag{&c.key}, "key", `delete this one key, as "delayer block ls" spells it`)
	return cmd
}

func (c *unblockCommand) run(ctx context.Context, d *remote.Deployment, p printer, args []string) error {
	d.LeaveDenialsToClient()
	ctx, stop := d.WithTimeout(ctx)
	defer stop()
	name, lifted, err := c.unblock(ctx, d, args)
	if err != nil {
		return err
	}
	if len(lifted) == 0 {
		err = show(p, api.UnblockReply{Result: api.NotFound}, func(t *table) { t.linef("not_found: no block of %s", name) })
		return cmp.Or(err, errNotDone)
	}
	return show(p, api.UnblockReply{Result: api.Unblocked, Lifted: lifted}, func(t *table) {
		t.linef("unblocked %s", name)
		printLifted(t, lifted)
	})
}

// unblock lifts the block, and also returns its name for people.
func (c *unblockCommand) unblock(
	ctx context.Context, d *remote.Deployment, args []string,
) (name string, lifted []string, _ error) {
	if c.key != "" {
		lifted, err := d.Client.UnblockKey(ctx, c.key)
		return "key " + c.key, lifted, err
	}
	target, err := blockTarget(d, c.tag, args)
	switch {
	case err != nil:
	case target.Tag != "":
		lifted, err = d.Client.UnblockTag(ctx, target.Tag)
	default:
		lifted, err = d.Client.Unblock(ctx, target.Subject, target.ID)
	}
	return matchText(api.BlockMatch(target)), lifted, err
}

func printLifted(t *table, keys []string) {
	for _, key := range keys {
		t.linef("deleted the key %s", key)
	}
}

type blockLsCommand struct {
	after string
	limit int
}

func newBlockLs(g *globals) *cobra.Command {
	c := &blockLsCommand{}
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the blocks, oldest first",
		Example: "  delayer block ls",
		Args:    argCount(0, 0),
		RunE:    g.connected(c.run),
	}
	flags := cmd.Flags()
	flags.StringVar(&c.after, "after", "", "continue where an earlier listing ended")
	flags.IntVarP(&c.limit, "limit", "n", api.DefaultPage, "maximum number of blocks to list")
	return cmd
}

func (c *blockLsCommand) run(ctx context.Context, d *remote.Deployment, p printer, _ []string) error {
	if err := checkLimit(c.limit); err != nil {
		return err
	}
	list, err := d.ListBlocks(ctx, c.after, c.limit)
	if err != nil {
		return err
	}
	return show(p, list, func(t *table) {
		if len(list.Blocks) == 0 {
			t.row("there are no blocks")
			return
		}
		t.row("KEY", "UNTIL", "BLOCKS")
		for _, block := range list.Blocks {
			t.row(block.Key, untilText(block.Expires, "no end"), blocksText(block))
		}
		if list.Next != "" {
			t.linef("there are more: raise --limit, or continue with --after %s", list.Next)
		}
	})
}

// untilText returns the time at which a block ends, or ifEndless.
func untilText(expires time.Time, ifEndless string) string {
	if expires.IsZero() {
		return ifEndless
	}
	return display.Time(expires)
}

// blocksText says what a key blocks.
func blocksText(block api.BlockInfo) string {
	if block.Problem != "" {
		return "nothing: " + block.Problem
	}
	var texts []string
	for _, match := range block.Matches[:min(len(block.Matches), maxShownMatches)] {
		texts = append(texts, matchText(match))
	}
	if len(block.Matches) > maxShownMatches {
		texts = append(texts, "more")
	}
	return strings.Join(texts, ", and ")
}

func matchText(match api.BlockMatch) string {
	if match.Tag != "" {
		return "tag " + match.Tag
	}
	return match.ID + " on " + match.Subject
}
