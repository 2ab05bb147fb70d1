package builtin

import (
	"context"
	"fmt"
	"time"
	_ "time/tzdata" // So that zones work on a host with no time zone database.

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/swap/internal/expression"
)

// deferProcessor defers a message until a delivery window is open.
type deferProcessor struct {
	window *window
	// zone is the time zone of the window, unless zoneFrom gives a zone for the message.
	zone     *time.Location
	zoneFrom *expression.Program
	// unless, if set, is true for the messages that may be delivered at any time.
	unless *expression.Program
}

func newDefer(settings conf.Value) (swap.Processor, error) {
	fields, err := settings.Fields("zone", "zone_from", "hours", "quiet", "days", "except", "unless")
	if err != nil {
		return nil, err
	}
	if !fields["zone"].Given() {
		return nil, settings.Errorf("it has no zone; add one, such as zone: Europe/Paris or zone: UTC")
	}
	zone, err := header.LoadZone(header.Trim(fields["zone"].String()))
	if err != nil {
		return nil, fields["zone"].Errorf("%v", err)
	}
	window, err := readWindow(settings, fields)
	if err != nil {
		return nil, err
	}
	zoneFrom, err := compileOptional(fields["zone_from"], expression.Text)
	if err != nil {
		return nil, err
	}
	unless, err := compileOptional(fields["unless"], expression.Bool)
	if err != nil {
		return nil, err
	}
	return &deferProcessor{window: window, zone: zone, zoneFrom: zoneFrom, unless: unless}, nil
}

func (p *deferProcessor) Process(_ context.Context, msg *swap.Message) (bool, error) {
	if p.unless != nil {
		exempt, err := p.unless.Bool(msg)
		if err != nil {
			return false, err
		}
		if exempt {
			return true, nil
		}
	}
	zone, err := p.zoneFor(msg)
	if err != nil {
		return false, err
	}
	opens := p.window.nextOpen(msg.Now.In(zone))
	if opens.After(msg.Now) {
		return false, swap.Defer(opens)
	}
	return true, nil
}

// zoneFor returns the time zone that zoneFrom names, or the default zone if it names none.
func (p *deferProcessor) zoneFor(msg *swap.Message) (*time.Location, error) {
	name, err := textOr(p.zoneFrom, msg, "")
	if err != nil {
		return nil, err
	}
	name = header.Trim(name)
	if name == "" {
		return p.zone, nil
	}
	zone, err := header.LoadZone(name)
	if err != nil {
		return nil, fmt.Errorf("zone_from gave text%s that is not a time zone; use an IANA name, such as Europe/Paris",
			inDryRun(msg, name))
	}
	return zone, nil
}
