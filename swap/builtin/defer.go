package builtin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // So that zones work on a host with no time zone database.

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/swap/internal/expression"
)

// maxOwnHoursBytes limits the text that hours_from or quiet_from gives.
const maxOwnHoursBytes = 1024

// deferProcessor defers a message until a delivery window is open.
type deferProcessor struct {
	window *window
	// hoursFrom and quietFrom, if set, give a message hours or quiet hours in place of the window's.
	hoursFrom, quietFrom *expression.Program
	// zone is the time zone of the window, unless zoneFrom gives a zone for the message.
	zone     *time.Location
	zoneFrom *expression.Program
	// unless, if set, is true for the messages that may be delivered at any time.
	unless *expression.Program
}

func newDefer(settings conf.Value) (swap.Processor, error) {
	fields, err := settings.Fields("zone", "zone_from", "hours", "hours_from", "quiet", "quiet_from",
		"days", "except", "unless")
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
	hoursFrom, err := compileOwnHours(fields["hours_from"])
	if err != nil {
		return nil, err
	}
	quietFrom, err := compileOwnHours(fields["quiet_from"])
	if err != nil {
		return nil, err
	}
	unless, err := compileOptional(fields["unless"], expression.Bool)
	if err != nil {
		return nil, err
	}
	return &deferProcessor{
		window:    window,
		hoursFrom: hoursFrom,
		quietFrom: quietFrom,
		zone:      zone,
		zoneFrom:  zoneFrom,
		unless:    unless,
	}, nil
}

// compileOwnHours compiles hours_from or quiet_from. It refuses a span such as 9-17, which is a valid expression,
// and would fail for every message.
func compileOwnHours(from conf.Value) (*expression.Program, error) {
	if _, _, isSpan := parseHours(strings.ToLower(header.Trim(from.String()))); isSpan {
		return nil, from.Errorf("give an expression, such as headers.Hours; for the same hours for all, use %s",
			strings.TrimSuffix(conf.Normal(from.Key), "_from"))
	}
	return compileOptional(from, expression.Text)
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
	window, err := p.windowFor(msg)
	if err != nil {
		return false, err
	}
	opens := window.nextOpen(msg.Now.In(zone))
	if opens.After(msg.Now) {
		return false, swap.Defer(opens)
	}
	return true, nil
}

// zoneFor returns the time zone that zoneFrom names, or the default zone if it names none.
func (p *deferProcessor) zoneFor(msg *swap.Message) (*time.Location, error) {
	name, err := ownSetting(p.zoneFrom, msg)
	if err != nil {
		return nil, err
	}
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

// windowFor returns the window with the message's own hours in it. Reading those takes microseconds, so
// nothing is cached.
func (p *deferProcessor) windowFor(msg *swap.Message) (*window, error) {
	if p.hoursFrom == nil && p.quietFrom == nil {
		return p.window, nil
	}
	own := *p.window
	if err := readOwnHours(&own.hours, &wholeDay, p.hoursFrom, msg); err != nil {
		return nil, fmt.Errorf("hours_from: %w", err)
	}
	if err := readOwnHours(&own.quiet, &minuteSet{}, p.quietFrom, msg); err != nil {
		return nil, fmt.Errorf("quiet_from: %w", err)
	}
	if !own.everOpens() {
		return nil, errors.New("with hours_from and quiet_from, this message's window never opens; " +
			"leave it some hours that are not quiet")
	}
	return &own, nil
}

// readOwnHours replaces a set with the spans that an optional expression gives, unless it gives nothing.
// The word "off" stands for the set that restricts nothing.
func readOwnHours(set, off *minuteSet, from *expression.Program, msg *swap.Message) error {
	text, err := ownSetting(from, msg)
	if err != nil {
		return err
	}
	if len(text) > maxOwnHoursBytes {
		return fmt.Errorf("it gave %d bytes; use at most %d", len(text), maxOwnHoursBytes)
	}
	// The word is not "none", which is how Python prints a missing value.
	if strings.EqualFold(text, "off") {
		*set = *off
		return nil
	}

	var own minuteSet
	for span := range strings.SplitSeq(strings.ToLower(text), ",") {
		span = header.Trim(span)
		if span != "" && !own.add(span) {
			return fmt.Errorf("it gave text%s that is not a span of hours; %s", inDryRun(msg, span), hoursAdvice)
		}
	}
	if own != (minuteSet{}) {
		*set = own
	}
	return nil
}

// ownSetting evaluates an optional expression. It returns "" if the message has no setting of its own.
func ownSetting(from *expression.Program, msg *swap.Message) (string, error) {
	if from == nil {
		return "", nil
	}
	text, err := from.Setting(msg)
	return header.Trim(text), err
}
