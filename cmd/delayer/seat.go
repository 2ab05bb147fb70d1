package main

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

// registerSeat adds the flags with which an instance takes its place among the others.
func registerSeat(flags *pflag.FlagSet, indexes *[]int, count *int, mapping *string) {
	flags.Var(indexFlag{indexes}, "instance-index", "own the partitions of this index: a number, a list such as 0,2, hostname for the number that ends the host's name, or auto for a free one")
	flags.IntVar(count, "instance-count", 0, "the count of indexes at the first start; later, use \"assign scale\" (default: it follows the instances)")
	flags.Var(choice{mapping, mappings}, "mapping", "how partitions go to indexes, set at the first start: sticky (default) or modulo")
}

var mappings = []string{fleet.StickyMapping, fleet.ModuloMapping}

type indexFlag struct{ indexes *[]int }

func (f indexFlag) Type() string { return "index" }

func (f indexFlag) String() string {
	if len(*f.indexes) == 0 {
		return "auto"
	}
	return fleet.Ranges(*f.indexes)
}

func (f indexFlag) Set(text string) (err error) {
	switch strings.ToLower(header.Trim(text)) {
	case "auto":
		*f.indexes = nil
	case "hostname":
		*f.indexes = []int{0}
		(*f.indexes)[0], err = fleet.Ordinal(fleet.Hostname())
	default:
		if *f.indexes, err = fleet.ParseIndexes(text); err != nil {
			err = fmt.Errorf("%w, or hostname or auto", err)
		}
	}
	return err
}

func indexOf(indexes []int, count int) string {
	if len(indexes) == 0 {
		return "none"
	}
	return fmt.Sprintf("%s of %d", fleet.Ranges(indexes), count)
}

func printWaiting(t *table, instance, reason string) {
	if reason != "" {
		t.linef("Instance %s stands by: %s.", instance, reason)
	}
}

func printVacant(t *table, vacant []int) {
	if len(vacant) > 0 {
		t.linef("Index %s is vacant. Running instances adopt its partitions.", fleet.Ranges(vacant))
	}
}
