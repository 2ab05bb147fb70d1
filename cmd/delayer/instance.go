package main

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

var mappings = []string{assignment.StickyMapping, assignment.ModuloMapping}

// registerInstance adds the flags that decide which partitions an instance owns. Both a sidecar and
// a member of a consumer group have them.
func registerInstance(flags *pflag.FlagSet, indexes *[]int, count *int, mapping *string) {
	flags.Var(indexFlag{indexes}, "instance-index",
		`own the partitions of this instance index: a number, a list such as 0,2, `+
			`"hostname" for the number at the end of the host's name, or "auto" for any free index`)
	flags.IntVar(count, "instance-count", 0,
		`number of instance indexes at the first start; change it later with "assign scale" `+
			`(default: follows the number of instances)`)
	flags.Var(choiceFlag{mapping, mappings}, "mapping",
		"how partitions are mapped to instance indexes, set at the first start: sticky (default) or modulo")
}

// indexFlag is --instance-index. An empty list stands for "auto".
type indexFlag struct{ indexes *[]int }

func (f indexFlag) Type() string { return "index" }

func (f indexFlag) String() string {
	if len(*f.indexes) == 0 {
		return "auto"
	}
	return assignment.Ranges(*f.indexes)
}

func (f indexFlag) Set(text string) error {
	switch strings.ToLower(header.Trim(text)) {
	case "auto":
		*f.indexes = nil
	case "hostname":
		index, err := assignment.Ordinal(assignment.Hostname())
		if err != nil {
			return err
		}
		*f.indexes = []int{index}
	default:
		indexes, err := assignment.ParseIndexes(text)
		if err != nil {
			return fmt.Errorf("%w, or hostname or auto", err)
		}
		*f.indexes = indexes
	}
	return nil
}

// rangesOrNone formats partitions or instance indexes, as in "0-3,7".
func rangesOrNone(numbers []int) string {
	if len(numbers) == 0 {
		return "none"
	}
	return assignment.Ranges(numbers)
}

// printStandby says why an instance has no partitions. It prints nothing if there is no reason.
func printStandby(t *table, instance, reason string) {
	if reason != "" {
		t.linef("Instance %s stands by: %s.", instance, reason)
	}
}

func printVacant(t *table, vacant []int) {
	if len(vacant) > 0 {
		t.linef("Index %s is vacant. Running instances adopt its partitions.", assignment.Ranges(vacant))
	}
}
