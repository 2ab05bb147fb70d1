package jetstream_test

import (
	"errors"
	"log/slog"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/ops/embedded"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/delayertest"
)

// startExampleServer starts a nats-server with JetStream and no streams.
func startExampleServer() (url string, stop func()) {
	store, err := os.MkdirTemp("", "delayer-example")
	check(err)
	server, err := embedded.Start(embedded.OnLoopback(store), slog.New(slog.DiscardHandler))
	check(err)
	stop = func() {
		server.Stop()
		check(os.RemoveAll(store))
	}
	return server.ClientURL(), stop
}

func TestAServerBefore212IsRefused(t *testing.T) {
	for version, tooOld := range map[string]bool{
		"1.99.0":      true,
		"2.9.25":      true,
		"v2.11.9":     true,
		"2.11.17":     true,
		"2.12.0-RC.1": false,
		"2.15.3":      false,
		"3.0.0":       false,
	} {
		err := jetstream.CheckServer(version)
		if tooOld && !errors.Is(err, provision.ErrUnusable) {
			t.Errorf("%s: got %v, want ErrUnusable", version, err)
		}
		if !tooOld && err != nil {
			t.Errorf("%s: got %v, want no error", version, err)
		}
	}
	if err := jetstream.CheckServer(""); !errors.Is(err, nats.ErrDisconnected) {
		t.Errorf("no version: got %v, want ErrDisconnected", err)
	}
}

func TestStreamConfigsAreThoseThatASidecarCreates(t *testing.T) {
	for name, deployment := range map[string]jetstream.Deployment{
		"defaults": {},
		"all set": {
			Name:       "billing",
			Prefix:     "later.on",
			Subjects:   []string{" a.> ", "b.*", "a.>", ""},
			Partitions: 3,
			Replicas:   1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			env := delayertest.Start(t, func(config *sidecar.Config) {
				config.Name = deployment.Name
				config.Prefix = deployment.Prefix
				config.Subjects = deployment.Subjects
				config.Partitions = deployment.Partitions
				config.Replicas = deployment.Replicas
			})
			bySidecar := storedConfigs(t, env.JetStream)
			provisioned := storedConfigs(t, provisionNewServer(t, deployment))
			if len(bySidecar) == 0 || !reflect.DeepEqual(provisioned, bySidecar) {
				t.Errorf("provisioned:\n%+v\ncreated by the sidecar:\n%+v", provisioned, bySidecar)
			}
		})
	}
}

// provisionNewServer starts a server, and creates a deployment's streams on it.
func provisionNewServer(t *testing.T, deployment jetstream.Deployment) natsjs.JetStream {
	t.Helper()
	configs, err := deployment.StreamConfigs()
	if err != nil {
		t.Fatal(err)
	}
	js := jetstream.StartServer(t)
	for _, config := range configs {
		if _, err := js.CreateStream(t.Context(), config); err != nil {
			t.Fatal(err)
		}
	}
	return js
}

// storedConfigs returns the config of every stream on a server, by name.
func storedConfigs(t *testing.T, js natsjs.JetStream) map[string]natsjs.StreamConfig {
	t.Helper()
	configs := map[string]natsjs.StreamConfig{}
	list := js.ListStreams(t.Context())
	for info := range list.Info() {
		configs[info.Config.Name] = info.Config
	}
	if err := list.Err(); err != nil {
		t.Fatal(err)
	}
	return configs
}

func TestStreamConfigsFollowTheReplicasAndTheMaxPayload(t *testing.T) {
	deployment := jetstream.Deployment{Replicas: 3, MaxPayload: 64 << 10, Partitions: assignment.MaxPartitions}
	configs, err := deployment.StreamConfigs()
	if err != nil {
		t.Fatal(err)
	}
	for _, config := range configs {
		if config.Replicas != 3 {
			t.Errorf("%s has %d replicas, want 3", config.Name, config.Replicas)
		}
	}
	if got := configs[0].MaxMsgSize; got != 56<<10 {
		t.Errorf("the log's max_msg_size is %d, want 56 KiB", got)
	}
}

func TestAnInvalidDeploymentIsRefusedWithTheValueAndTheFix(t *testing.T) {
	for want, deployment := range map[string]jetstream.Deployment{
		`name "a.b": use`:                              {Name: "a.b"},
		`prefix "delay.>": use`:                        {Prefix: "delay.>"},
		`"a.>.b" is not a subject pattern; write`:      {Subjects: []string{"a.>.b"}},
		`"a.>" and "a.b" overlap`:                      {Subjects: []string{"a.>", "a.b"}},
		"partitions is -1; use 1 to 256":               {Partitions: -1},
		"partitions is 257; use 1 to 256":              {Partitions: assignment.MaxPartitions + 1},
		"replicas is -1; use 1 to 5":                   {Replicas: -1},
		"replicas is 6; use 1 to 5":                    {Replicas: 6},
		"max payload is 8; use the server's":           {MaxPayload: 8},
		"max payload is 4294967296; use the server's ": {MaxPayload: 1 << 32},
	} {
		configs, err := deployment.StreamConfigs()
		if configs != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want an error with %q", deployment, err, want)
		}
	}
}
