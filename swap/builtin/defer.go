package builtin

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/expression"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/swap"
)

type deferrer struct {
	window           *window
	zone             *time.Location
	zoneFrom, unless *expression.Program
}

func newDefer(v conf.Value) (swap.Processor, error) {
	fields, err := v.Fields("zone", "zone_from", "hours", "quiet", "days", "except", "unless")
	if err != nil {
		return nil, err
	}
	d := &deferrer{}
	if !fields["zone"].Given() {
		return nil, v.Errorf("it has no zone; add one, such as zone: Europe/Paris or zone: UTC")
	}
	if d.zone, err = header.LoadZone(header.Trim(fields["zone"].String())); err != nil {
		return nil, fields["zone"].Errorf("%v", err)
	}
	var zoneErr, unlessErr error
	d.window, err = readWindow(v, fields)
	d.zoneFrom, zoneErr = compileGiven(fields["zone_from"], expression.Text)
	d.unless, unlessErr = compileGiven(fields["unless"], expression.Truth)
	return d, cmp.Or(err, zoneErr, unlessErr)
}

func (d *deferrer) Process(_ context.Context, msg *swap.Message) (bool, error) {
	if d.unless != nil {
		if exempt, err := d.unless.Truth(msg, expression.Entry{}); exempt || err != nil {
			return true, err
		}
	}
	zone, err := d.zoneOf(msg)
	if err != nil {
		return false, err
	}
	if opens := d.window.opens(msg.Now.In(zone)); opens.After(msg.Now) {
		return false, swap.Defer(opens)
	}
	return true, nil
}

func (d *deferrer) zoneOf(msg *swap.Message) (*time.Location, error) {
	if d.zoneFrom == nil {
		return d.zone, nil
	}
	name, err := d.zoneFrom.Text(msg)
	if name = header.Trim(name); name == "" {
		return d.zone, err
	}
	zone, err := header.LoadZone(name)
	if err != nil {
		return nil, fmt.Errorf("zone_from gave %s: %w", problem.Quote(name), err)
	}
	return zone, nil
}
