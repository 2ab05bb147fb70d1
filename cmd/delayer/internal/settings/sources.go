package settings

import (
	"errors"
	"strings"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/source"
	"github.com/nats-delayer/delayer/sidecar"
)

// SourceFlag is the pflag.Value of --source. It adds sources to a sidecar's config.
type SourceFlag struct {
	Config *sidecar.Config
}

// Type returns the word that stands for the value in the help.
func (f SourceFlag) Type() string { return "mapping" }

// String returns "", because the flag has no default to show.
func (f SourceFlag) String() string { return "" }

// Set adds a source for each line of text, so that one environment variable can give several. The
// word "none" removes the deployment's sources.
func (f SourceFlag) Set(text string) error {
	for line := range strings.Lines(header.Trim(text) + "\n") {
		if strings.EqualFold(header.Trim(line), "none") {
			f.Config.RemoveSources = true
			continue
		}
		parsed, err := source.Parse(line)
		if err != nil {
			return err
		}
		f.Config.Sources = append(f.Config.Sources, sidecar.Source(parsed))
	}
	if f.Config.RemoveSources && f.Config.Sources != nil {
		return errors.New(`"none" cannot be combined with another source`)
	}
	return nil
}

// setFromFile reads a config file's list of sources. Each item is either written like the flag, or
// is a mapping. An empty list removes the deployment's sources.
func (f SourceFlag) setFromFile(list conf.Value) error {
	items, err := list.Items()
	if err != nil {
		return err
	}
	f.Config.RemoveSources = len(items) == 0
	for _, item := range items {
		if text, notText := item.Text(); notText == nil {
			if err := f.Set(text); err != nil {
				return item.Errorf("%v", err)
			}
			continue
		}
		parsed, err := parseSourceMapping(item)
		if err != nil {
			return err
		}
		f.Config.Sources = append(f.Config.Sources, sidecar.Source(parsed))
	}
	return nil
}

func parseSourceMapping(item conf.Value) (source.Source, error) {
	fields, err := item.Fields(append([]string{"stream", "filter", "target"}, source.Options...)...)
	if err != nil {
		return source.Source{}, err
	}
	stream, err := fields["stream"].Text()
	if err != nil {
		return source.Source{}, err
	}
	filter, err := fields["filter"].Text()
	if err != nil {
		return source.Source{}, err
	}
	target, err := fields["target"].Text()
	if err != nil {
		return source.Source{}, err
	}

	parsed := source.Source{Stream: stream, Filter: filter, Target: target}
	for _, option := range source.Options {
		field := fields[option]
		if !field.Given() {
			continue
		}
		if err := parsed.Set(option, field.String()); err != nil {
			return source.Source{}, field.Errorf("%v", err)
		}
	}
	return parsed, nil
}

// sourceTexts returns the sources in the form in which a running sidecar reports them.
func sourceTexts(sources []sidecar.Source) []string {
	var converted []source.Source
	for _, s := range sources {
		converted = append(converted, source.Source(s))
	}
	return source.Texts(converted)
}
