package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/hibiken/asynq"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

const (
	workerFlag = "asynq-worker"
	asynqQueue = "default"
	// asynqPoll replaces asynq's default polling intervals of 5 s and 1 s, which is in its favour.
	asynqPoll = 100 * time.Millisecond
)

// asynqPeer is asynq on a real Redis, with a worker process that publishes each task to the target.
type asynqPeer struct {
	client    *asynq.Client
	inspector *asynq.Inspector
}

func startAsynq(ctx context.Context, bed *testbed) (peer, error) {
	redisServer, err := exec.LookPath("redis-server")
	if err != nil {
		return nil, fmt.Errorf("redis-server is %w", errNotInstalled)
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	ports, err := freePorts(ctx, 1)
	if err != nil {
		return nil, err
	}
	if err := bed.createTarget(ctx, natsjs.StreamConfig{}); err != nil {
		return nil, err
	}
	// With these settings Redis is as durable as JetStream's file store: it writes each change before
	// it answers, and syncs later.
	redisArgs := []string{"--bind", loopback, "--port", ports[0], "--dir", bed.dir, "--appendonly", "yes", "--save", ""}
	if err := bed.launch(ctx, &process{path: redisServer, args: redisArgs}); err != nil {
		return nil, err
	}
	redis := asynq.RedisClientOpt{Addr: loopback + ":" + ports[0], PoolSize: callsInFlight}
	a := asynqPeer{asynq.NewClient(redis), asynq.NewInspector(redis)}
	bed.closers = append(bed.closers, a.client.Close, a.inspector.Close)
	if err := poll(ctx, "Redis", a.client.Ping); err != nil {
		return nil, err
	}
	worker := &process{path: self, args: []string{"-" + workerFlag, redis.Addr, bed.url}}
	return a, bed.launch(ctx, worker)
}

// submit rounds the due time up, because asynq drops fractions of a second and would deliver early.
func (a asynqPeer) submit(ctx context.Context, jobs jobs) error {
	return callAll(ctx, jobs, func(ctx context.Context, j job) error {
		task := asynq.NewTask(j.subject(), j.body())
		_, err := a.client.EnqueueContext(ctx, task, asynq.TaskID(j.id()), asynq.ProcessAt(roundUpToSecond(j.due())))
		return err
	})
}

func (a asynqPeer) cancel(_ context.Context, j job) error {
	return a.inspector.DeleteTask(asynqQueue, j.id())
}

func (a asynqPeer) pending(context.Context) (int, error) {
	info, err := a.inspector.GetQueueInfo(asynqQueue)
	if err != nil {
		return 0, err
	}
	return info.Scheduled, nil
}

// runAsynqWorker is the main function of the worker process. It publishes each task to the target.
func runAsynqWorker(redisAddress, natsURL string) error {
	conn, err := nats.Connect(natsURL)
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := natsjs.New(conn)
	if err != nil {
		return err
	}
	server := asynq.NewServer(asynq.RedisClientOpt{Addr: redisAddress, PoolSize: callsInFlight}, asynq.Config{
		Concurrency:              callsInFlight,
		DelayedTaskCheckInterval: asynqPoll,
		TaskCheckInterval:        asynqPoll,
		LogLevel:                 asynq.ErrorLevel,
	})
	return server.Run(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		id, _ := asynq.GetTaskID(ctx)
		_, err := js.Publish(ctx, task.Type(), task.Payload(), natsjs.WithMsgID(id))
		return err
	}))
}
