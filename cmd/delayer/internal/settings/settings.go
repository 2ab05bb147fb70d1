// Package settings applies the settings in a config file to the flags of "delayer serve", and finds
// the settings that differ from those of a running sidecar.
package settings

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/config/whole"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
)

// writerTimeout is how long ReadFile waits for a process that is writing the file.
const writerTimeout = 10 * time.Second

// ReadFile reads and parses a config file, once its writer is done. The path "-" is standard input.
func ReadFile(path string) (*conf.File, error) {
	ctx, stop := context.WithTimeout(context.Background(), writerTimeout)
	defer stop()
	text, err := whole.Read(ctx, path, func() {})
	if errors.Is(err, whole.ErrOpen) {
		return nil, fmt.Errorf("%w; try again when that is done, or give - and pass the file on standard input", err)
	}
	if err != nil {
		return nil, err
	}
	if path == "-" {
		return conf.Parse("standard input", text)
	}
	return conf.Parse(path, text)
}

// keyToFlag turns a setting's key into the name of its flag.
var keyToFlag = strings.NewReplacer("_", "-", "sources", "source")

// Apply gives each of a file's settings to the flag of the same name, unless isOverridden returns
// true for that flag. The flag set must have a flag for every setting.
func Apply(file *conf.File, flags *pflag.FlagSet, isOverridden func(*pflag.Flag) bool) error {
	for _, key := range conf.SettingKeys {
		value := file.Settings[key]
		flag := flags.Lookup(keyToFlag.Replace(key))
		if !value.Given() || isOverridden(flag) {
			continue
		}
		if err := setFlag(flag, value); err != nil {
			return file.Locate("", err)
		}
	}
	return nil
}

func setFlag(flag *pflag.Flag, value conf.Value) error {
	if sources, isSources := flag.Value.(SourceFlag); isSources {
		return sources.setFromFile(value)
	}
	text, err := flagText(flag, value)
	if err != nil {
		return err
	}
	err = flag.Value.Set(text)
	switch {
	case err == nil:
		return nil
	case flag.Value.Type() == "int":
		return value.Errorf("use a whole number")
	}
	return value.Errorf("%v", err)
}

// flagText returns a value as it would be written on the command line.
func flagText(flag *pflag.Flag, value conf.Value) (string, error) {
	if _, isList := flag.Value.(pflag.SliceValue); !isList {
		return value.Text()
	}
	words, err := value.Words()
	if err != nil {
		return "", err
	}
	texts := make([]string, len(words))
	for i, word := range words {
		texts[i] = word.String()
	}
	return strings.Join(texts, ","), nil
}

// Restart is a setting whose value in a file differs from its value in the running sidecar. The
// file's value takes effect only after a restart.
type Restart struct {
	Setting string `json:"setting"`
	Running string `json:"running"`
	File    string `json:"file"`
}

// Restarts compares a running sidecar's settings with the config that a file would give it. It
// reports only the settings that at least one of the files mentions, since the sidecar may have
// taken the others from flags.
func Restarts(running *api.SettingsReply, wanted *sidecar.Config, files ...*conf.File) []Restart {
	// A config with no number of partitions or replicas accepts whatever number the log has.
	partitions := cmp.Or(wanted.Partitions, running.Partitions)
	replicas := cmp.Or(wanted.Replicas, running.Replicas)
	values := map[string]Restart{
		"name":           {Running: running.Name, File: wanted.Name},
		"prefix":         {Running: running.Prefix, File: wanted.Prefix},
		"subjects":       {Running: setText(running.Subjects), File: setText(wanted.Subjects)},
		"allow_targets":  {Running: setText(running.AllowTargets), File: setText(wanted.AllowTargets)},
		"sources":        {Running: setText(running.Sources), File: setText(sourceTexts(wanted.Sources))},
		"partitions":     {Running: strconv.Itoa(running.Partitions), File: strconv.Itoa(partitions)},
		"replicas":       {Running: strconv.Itoa(running.Replicas), File: strconv.Itoa(replicas)},
		"history":        {Running: running.History, File: wanted.History.String()},
		"retry_for":      {Running: running.RetryFor, File: wanted.RetryFor.String()},
		"trim_after":     {Running: running.TrimAfter, File: wanted.TrimAfter.String()},
		"index_limit":    {Running: fmt.Sprint(running.IndexLimit), File: fmt.Sprint(wanted.IndexLimit)},
		"max_bytes":      {Running: fmt.Sprint(running.MaxBytes), File: fmt.Sprint(wanted.MaxBytes)},
		"core_rate":      {Running: rateText(running.CoreRate), File: rateText(wanted.CoreRate)},
		"core_byte_rate": {Running: rateText(running.CoreByteRate), File: rateText(wanted.CoreByteRate)},
	}

	restarts := []Restart{}
	for _, key := range conf.SettingKeys {
		restart := values[key]
		restart.Setting = key
		isMentioned := slices.ContainsFunc(files, func(file *conf.File) bool { return file.Settings[key].Given() })
		if isMentioned && restart.Running != restart.File {
			restarts = append(restarts, restart)
		}
	}
	return restarts
}

// rateText returns a rate as its flag takes it. A sidecar that is too old to have the rate reports zero.
func rateText(rate int64) string {
	if rate <= 0 {
		return "off"
	}
	return strconv.FormatInt(rate, 10)
}

// setText joins values so that their order and their repeats make no difference.
func setText(values []string) string {
	sorted := slices.Sorted(slices.Values(values))
	return strings.Join(slices.Compact(sorted), ",")
}
