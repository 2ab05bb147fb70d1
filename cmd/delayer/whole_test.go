package main

import (
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/internal/config/conf"
)

func TestEveryFlagForAnIntegerReadsWholeNumbersAsTheHeadersDo(t *testing.T) {
	var check func(cmd *cobra.Command)
	check = func(cmd *cobra.Command) {
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if kind := flag.Value.Type(); kind != "int" && kind != "uint64" && flag.Name != "core-rate" {
				return
			}
			for _, text := range []string{"010", "10.0", "1e1"} {
				if err := flag.Value.Set(text); err != nil || flag.Value.String() != "10" {
					t.Errorf("%s --%s %s is %s (%v)", cmd.CommandPath(), flag.Name, text, flag.Value, err)
				}
			}
		})
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	check(newRoot())
}

func TestAConfigFileReadsNumbersAndDurationsAsTheHeadersDo(t *testing.T) {
	file, err := conf.Parse("test.yaml", "partitions: 016\nreplicas: 3.0\nhistory: 2 days, 3:00:00\n"+
		"sources: ['S:a.>=b.> delay=2 days, 3:00:00 start=first']\n")
	if err != nil {
		t.Fatal(err)
	}
	config, err := configFromFile(file)
	if err != nil {
		t.Fatal(err)
	}
	if config.Partitions != 16 || config.Replicas != 3 ||
		config.History.Hours() != 51 || config.Sources[0].Delay.Hours() != 51 {
		t.Errorf("got %+v", config)
	}
}
