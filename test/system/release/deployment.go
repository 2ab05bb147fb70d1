package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// observationLimit bounds each wait for the running binary. Only a broken build, or one that has
// dropped a recorded entry, takes this long.
const observationLimit = 45 * time.Second

// These names are chosen so that they cannot be mistaken for delayer's own words.
const (
	sampleSubject = "SUBJECT"
	sampleID      = "ID"
	sampleGroup   = "group-name"
	sampleStream  = "JOBS"
	sampleBlock   = "block.tag.TAG"
)

// observation is what a running delayer was seen to use.
type observation struct {
	// subjects has the streams, buckets and requests that users know.
	subjects []string
	// peers has the subjects and bucket keys that instances use with each other.
	peers []string
}

// deployment is a nats-server in this process, with a delayer binary running against it.
//
// Call start, then setUp, then work and observe any number of times, then stop.
type deployment struct {
	binary string
	dir    string

	server    *server.Server
	conn      *nats.Conn
	js        natsjs.JetStream
	processes []*exec.Cmd

	// instanceIDs are those of the sidecar and of the consumer group's member.
	instanceIDs []string
	subjects    map[string]bool
	peers       map[string]bool
}

// observeDeployment runs a binary on a real server, makes it use each of its features that stores
// or subscribes to something, and asks the server what it did. So the result does not depend on how
// the source spells a subject.
//
// Some keys are written only after a while, so it keeps working until it has seen all the expected
// peer entries or the time is up.
func observeDeployment(ctx context.Context, binary, dir string, expected []string) (observation, error) {
	d := &deployment{binary: binary, dir: dir, subjects: map[string]bool{}, peers: map[string]bool{}}
	defer d.stop()
	if err := d.start(); err != nil {
		return observation{}, fmt.Errorf("starting nats-server: %w", err)
	}
	if err := d.setUp(ctx); err != nil {
		return observation{}, fmt.Errorf("starting delayer: %w", err)
	}
	deadline := time.Now().Add(observationLimit)
	for {
		if err := errors.Join(d.work(ctx), d.observe(ctx)); err != nil {
			return observation{}, fmt.Errorf("observing delayer: %w", err)
		}
		isMissing := func(entry string) bool { return !d.peers[entry] }
		if !slices.ContainsFunc(expected, isMissing) || time.Now().After(deadline) {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	return observation{subjects: slices.Sorted(maps.Keys(d.subjects)), peers: slices.Sorted(maps.Keys(d.peers))}, nil
}

// start starts the server on a free loopback port, and connects to it.
func (d *deployment) start() (err error) {
	d.server, err = server.NewServer(&server.Options{
		Host:      "127.0.0.1",
		Port:      server.RANDOM_PORT,
		JetStream: true,
		StoreDir:  d.dir,
		NoSigs:    true,
	})
	if err != nil {
		return err
	}
	d.server.Start()
	if !d.server.ReadyForConnections(observationLimit) {
		return errors.New("it is not ready")
	}
	d.conn, err = nats.Connect(d.server.ClientURL(), nats.Timeout(observationLimit))
	if err != nil {
		return err
	}
	d.js, err = natsjs.New(d.conn, natsjs.WithDefaultTimeout(observationLimit))
	return err
}

func (d *deployment) stop() {
	for _, process := range d.processes {
		_ = process.Process.Kill() // it may have exited
		_ = process.Wait()
	}
	d.conn.Close()
	if d.server != nil {
		d.server.Shutdown()
		d.server.WaitForShutdown()
	}
}

// command returns a delayer command that sees only this server, and none of the user's settings.
func (d *deployment) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, d.binary, args...)
	cmd.Env = []string{"NATS_URL=" + d.server.ClientURL(), "XDG_CONFIG_HOME=" + d.dir}
	return cmd
}

// setUp starts a sidecar and a member of a consumer group, and does what is needed only once.
func (d *deployment) setUp(ctx context.Context) error {
	ctx, stop := context.WithTimeout(ctx, observationLimit)
	defer stop()
	_, err := d.js.CreateStream(ctx, natsjs.StreamConfig{Name: sampleStream, Subjects: []string{"jobs.>"}})
	if err != nil {
		return err
	}
	for _, args := range [][]string{
		// The short --trim-after makes the sidecar write checkpoints soon.
		{"serve", "--http", "off", "--trim-after", "1s"},
		{"consume", sampleStream, "--group", sampleGroup, "--subject", "jobs.{partition}.>", "--partitions", "1"},
	} {
		process := d.command(context.WithoutCancel(ctx), args...)
		if err := process.Start(); err != nil {
			return err
		}
		d.processes = append(d.processes, process)
	}
	for _, args := range [][]string{{"status"}, {"assign", "show", "--group", sampleGroup}} {
		if err := d.awaitInstance(ctx, args); err != nil {
			return err
		}
	}

	// The first version of the processors and the first block each leave a loss marker.
	if err := d.request(ctx, "processors-apply", `{"text":"processors: [{name: all, filter: 'true'}]"}`); err != nil {
		return err
	}
	if _, err := d.js.Publish(ctx, "$KV.DELAYER_CANCEL."+sampleBlock, nil); err != nil {
		return err
	}
	// This sidecar cannot work with the existing log, so it stores the reason and exits.
	if d.command(ctx, "serve", "--http", "off", "--partitions", "3").Run() == nil {
		return errors.New("a sidecar with the wrong --partitions did not fail")
	}
	return nil
}

// awaitInstance repeats a command until it shows an instance that has partitions, and keeps that
// instance's ID.
func (d *deployment) awaitInstance(ctx context.Context, args []string) error {
	for {
		var report struct {
			Instances []struct {
				ID         string
				Partitions []int
			}
		}
		output, _ := d.command(ctx, append(args, "--json")...).CombinedOutput() // it fails until the instance is up
		isReport := json.Unmarshal(output, &report) == nil
		if isReport && len(report.Instances) == 1 && len(report.Instances[0].Partitions) > 0 {
			d.instanceIDs = append(d.instanceIDs, report.Instances[0].ID)
			return nil
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("%q shows no instance at work: %s", args, output)
		}
	}
}

// work makes the sidecar try to deliver a message, cancel one, keep one, and apply an admin command.
func (d *deployment) work(ctx context.Context) error {
	return errors.Join(
		d.request(ctx, "schedule."+sampleSubject, `{"in":"0s"}`),
		d.request(ctx, "schedule."+sampleSubject, `{"in":"1h","body":"kept"}`),
		d.request(ctx, "schedule."+sampleSubject, `{"in":"1h","id":"`+sampleID+`"}`),
		d.request(ctx, "cancel."+sampleSubject, `{"id":"`+sampleID+`"}`),
		d.request(ctx, "pause", `{"subject":"paused.>"}`),
	)
}

func (d *deployment) request(ctx context.Context, endpoint, body string) error {
	ctx, stop := context.WithTimeout(ctx, observationLimit)
	defer stop()
	reply, err := d.conn.RequestWithContext(ctx, "delayer.api."+endpoint, []byte(body))
	if err != nil {
		return fmt.Errorf("request %s: %w", endpoint, err)
	}
	if reply.Header.Get("Nats-Service-Error-Code") != "" {
		return fmt.Errorf("request %s: %s", endpoint, reply.Data)
	}
	return nil
}

// observe adds entries for the subscriptions, streams and stored subjects that the server has now.
func (d *deployment) observe(ctx context.Context) error {
	connections, err := d.server.Connz(&server.ConnzOptions{Subscriptions: true})
	if err != nil {
		return err
	}
	for _, connection := range connections.Conns {
		for _, subject := range connection.Subs {
			switch {
			case strings.HasPrefix(subject, "delayer.api."):
				d.subjects["request "+subject] = true
			case strings.HasPrefix(subject, "_DELAYER."):
				d.peers["an instance subscribes to "+d.generalize(subject)] = true
			}
		}
	}

	streams := d.js.StreamNames(ctx)
	for name := range streams.Name() {
		stream, err := d.js.Stream(ctx, name)
		if err != nil {
			return err
		}
		if name == sampleStream {
			err = d.observeGroup(ctx, stream)
		} else {
			err = d.observeStream(ctx, stream)
		}
		if err != nil {
			return err
		}
	}
	return streams.Err()
}

// observeGroup adds the names of the durable consumers that a group's members share.
func (d *deployment) observeGroup(ctx context.Context, stream natsjs.Stream) error {
	consumers := stream.ConsumerNames(ctx)
	for name := range consumers.Name() {
		d.peers["partition 0 of a group has the consumer "+strings.ReplaceAll(name, sampleGroup, "<group>")] = true
	}
	return consumers.Err()
}

// observeStream adds the entries for one of delayer's streams or buckets.
func (d *deployment) observeStream(ctx context.Context, stream natsjs.Stream) error {
	info, err := stream.Info(ctx, natsjs.WithSubjectFilter(">"))
	if err != nil {
		return err
	}
	if bucket, isBucket := strings.CutPrefix(info.Config.Name, "KV_"); isBucket {
		d.subjects["bucket "+bucket] = true
		for subject := range info.State.Subjects {
			if key := strings.TrimPrefix(subject, "$KV."+bucket+"."); key != sampleBlock {
				d.peers["bucket "+bucket+" has the key "+d.generalize(key)] = true
			}
		}
		return nil
	}

	name := "stream " + info.Config.Name
	for subject := range info.State.Subjects {
		d.peers[name+" stores "+d.generalize(subject)] = true
	}
	for _, subject := range info.Config.Subjects {
		d.subjects[name+" captures "+subject] = true
	}
	for key := range info.Config.Metadata {
		if !strings.HasPrefix(key, "_nats.") {
			d.subjects[name+" has the metadata "+key] = true
		}
	}
	if transform := info.Config.SubjectTransform; transform != nil {
		d.subjects[name+" turns "+transform.Source+" into "+transform.Destination] = true
	}
	return nil
}

// generalize replaces the tokens of a subject or key that differ from one run to the next.
func (d *deployment) generalize(subject string) string {
	tokens := strings.Split(subject, ".")
	for i, token := range tokens {
		switch {
		case slices.Contains(d.instanceIDs, token):
			tokens[i] = "<instance>"
		case token == sampleSubject:
			tokens[i] = "<subject>"
		case token == sampleID:
			tokens[i] = "<id>"
		case token == sampleGroup:
			tokens[i] = "<group>"
		case strings.Trim(token, "0123456789") == "":
			tokens[i] = "<number>"
		case unicode.IsDigit(rune(token[0])):
			tokens[i] = "<file>" // a checkpoint's file, whose name begins with a sequence
		}
	}
	return strings.Join(tokens, ".")
}
