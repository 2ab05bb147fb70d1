package main

import (
	"cmp"
	"errors"
	"strings"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/source"
	"github.com/nats-delayer/delayer/sidecar"
)

// sourceFlag adds a source for each line of each value.
type sourceFlag struct{ config *sidecar.Config }

func (f sourceFlag) Type() string   { return "mapping" }
func (f sourceFlag) String() string { return "" }

func (f sourceFlag) Set(text string) error {
	for line := range strings.Lines(header.Trim(text) + "\n") {
		if strings.EqualFold(header.Trim(line), "none") {
			f.config.RemoveSources = true
		} else if s, err := source.Parse(line); err != nil {
			return err
		} else {
			f.config.Sources = append(f.config.Sources, sidecar.Source(s))
		}
	}
	if f.config.RemoveSources && f.config.Sources != nil {
		return errors.New("none goes with no other source")
	}
	return nil
}

// take reads the file's list, whose items are written as the flag is, or as keys and values.
func (f sourceFlag) take(list conf.Value) error {
	items, err := list.Items()
	f.config.RemoveSources = err == nil && len(items) == 0
	for _, item := range items {
		if text, notText := item.Text(); notText == nil {
			if err := f.Set(text); err != nil {
				return item.Errorf("%v", err)
			}
			continue
		}
		fields, err := item.Fields(append([]string{"stream", "filter", "target"}, source.Options...)...)
		if err != nil {
			return err
		}
		var s source.Source
		var filterErr, targetErr error
		s.Stream, err = fields["stream"].Text()
		s.Filter, filterErr = fields["filter"].Text()
		s.Target, targetErr = fields["target"].Text()
		if err := cmp.Or(err, filterErr, targetErr); err != nil {
			return err
		}
		for _, key := range source.Options {
			if field := fields[key]; field.Given() {
				if err := s.Set(key, field.String()); err != nil {
					return field.Errorf("%v", err)
				}
			}
		}
		f.config.Sources = append(f.config.Sources, sidecar.Source(s))
	}
	return err
}

func sourcesText(config *sidecar.Config) (texts []string) {
	for _, s := range config.Sources {
		texts = append(texts, source.Source(s).Whole())
	}
	return texts
}
