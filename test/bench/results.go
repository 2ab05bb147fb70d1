package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
)

// runs are one workload's figures, by peer. They come from one invocation, so that a ratio
// between peers does.
type runs map[string][]figures

// results are runs by workload, which is also the form of the -keep file.
type results map[string]runs

func loadResults(file string) (results, error) {
	r := results{}
	if file == "" {
		return r, nil
	}
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		// A file that cannot be written should show now, and not minutes later.
		return r, r.save(file)
	}
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &r); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return r, nil
}

// save replaces the file in one step, so that an interrupt cannot cost what it held.
func (r results) save(file string) error {
	if file == "" {
		return nil
	}
	text, err := json.MarshalIndent(r, "", "\t")
	if err != nil {
		return err
	}
	if err := os.WriteFile(file+".new", append(text, '\n'), 0o644); err != nil {
		return err
	}
	return os.Rename(file+".new", file)
}

func (r results) samples() samples {
	s := samples{}
	for _, w := range workloads {
		for peer, all := range r[w.name] {
			for _, f := range all {
				s.add(peer, f)
			}
		}
	}
	return s
}

// repeats says how many runs are behind the figures, and names the workloads that had fewer.
func (r results) repeats() string {
	most := 0
	for _, w := range workloads {
		most = max(most, len(r[w.name][delayerName]))
	}
	var fewer []string
	for _, w := range workloads {
		if count := len(r[w.name][delayerName]); count > 0 && count < most {
			fewer = append(fewer, fmt.Sprintf("%d of `%s`", count, w.name))
		}
	}
	if fewer == nil {
		return fmt.Sprint(most)
	}
	return fmt.Sprintf("%d (but %s)", most, strings.Join(fewer, ", "))
}
