package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

func readConfig(path string) (*conf.File, error) {
	text, err := conf.Read(path)
	if err != nil {
		return nil, err
	}
	if path == "-" {
		path = "standard input"
	}
	return conf.Parse(path, text)
}

// takeSettings gives a file's settings to the flags of the same names, but for those that are passed over.
func takeSettings(file *conf.File, flags *pflag.FlagSet, passOver func(*pflag.Flag) bool) error {
	for _, key := range conf.SettingKeys {
		value, flag := file.Settings[key], flags.Lookup(strings.NewReplacer("_", "-", "sources", "source").Replace(key))
		if !value.Given() || passOver(flag) {
			continue
		}
		if sources, isSources := flag.Value.(sourceFlag); isSources {
			if err := sources.take(value); err != nil {
				return file.Locate("", err)
			}
			continue
		}
		text, err := value.Text()
		if _, isList := flag.Value.(pflag.SliceValue); isList {
			var words []conf.Value
			words, err = value.Words()
			texts := make([]string, len(words))
			for i, word := range words {
				texts[i] = word.String()
			}
			text = strings.Join(texts, ",")
		}
		if err == nil {
			if err = flag.Value.Set(text); err != nil && flag.Value.Type() == "int" {
				err = value.Errorf("use a whole number")
			} else if err != nil {
				err = value.Errorf("%v", err)
			}
		}
		if err != nil {
			return file.Locate("", err)
		}
	}
	return nil
}

// restart is a setting that a running sidecar cannot take on.
type restart struct {
	Setting string `json:"setting"`
	Running string `json:"running"`
	File    string `json:"file"`
}

// restarts compares a file's settings, and those that it has dropped since an earlier one, with a running instance's.
func (r *remote) restarts(ctx context.Context, file, earlier *conf.File) ([]restart, error) {
	found := []restart{}
	if len(file.Settings)+len(earlier.Settings) == 0 {
		return found, nil
	}
	wanted, flags := &serveCommand{globals: &globals{}}, pflag.NewFlagSet("", pflag.ContinueOnError)
	wanted.register(flags)
	wanted.registerSettings(flags)
	if err := takeSettings(file, flags, func(*pflag.Flag) bool { return false }); err != nil {
		return nil, err
	}
	deployment, err := names.New(wanted.deployment, wanted.prefix)
	if err != nil {
		return nil, file.Locate("", err)
	}
	running, err := ask[api.SettingsReply](ctx, r, api.Settings, "", struct{}{})
	if err != nil {
		return nil, err
	}
	c := &wanted.config
	list := func(values []string) string {
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(values))), ",")
	}
	values := map[string][2]string{
		"name":          {running.Name, deployment.Name},
		"prefix":        {running.Prefix, deployment.Prefix},
		"subjects":      {list(running.Subjects), list(c.Subjects)},
		"allow_targets": {list(running.AllowTargets), list(c.AllowTargets)},
		"sources":       {list(running.Sources), list(sourcesText(c))},
		"partitions":    {strconv.Itoa(running.Partitions), strconv.Itoa(cmp.Or(c.Partitions, running.Partitions))},
		"replicas":      {strconv.Itoa(running.Replicas), strconv.Itoa(c.Replicas)},
		"history":       {running.History, c.History.String()},
		"retry_for":     {running.RetryFor, c.RetryFor.String()},
		"trim_after":    {running.TrimAfter, c.TrimAfter.String()},
		"index_limit":   {fmt.Sprint(running.IndexLimit), fmt.Sprint(c.IndexLimit)},
	}
	for _, key := range conf.SettingKeys {
		if pair := values[key]; pair[0] != pair[1] && (file.Settings[key].Given() || earlier.Settings[key].Given()) {
			found = append(found, restart{key, pair[0], pair[1]})
		}
	}
	return found, nil
}
