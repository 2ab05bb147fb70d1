package main

import (
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/internal/wire/api"
)

func TestStatusShowsEachSourcesCountsAndWhetherItCancels(t *testing.T) {
	status := &api.StatusReply{Sources: []api.Source{
		{Stream: "ORDERS", Filter: "placed", Target: "timeout", Lag: 1, Missed: 2, Fetched: 3},
		{Stream: "ORDERS", Filter: "paid", Target: "timeout", Cancel: true},
	}}
	var out strings.Builder
	err := show(printer{out: &out}, status, func(rows *table) { printSources(rows, status) })
	const want = `
SOURCE  FILTER  TARGET   LAG  MISSED  FETCHED  ACTION
ORDERS  placed  timeout  1    2       3        schedule
ORDERS  paid    timeout  0    0       0        cancel
`
	if err != nil || out.String() != want {
		t.Errorf("got %s and the error %v, want %s", out.String(), err, want)
	}
}
