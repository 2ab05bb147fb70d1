package main

import (
	"context"
	"errors"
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
	// asynqPoll replaces asynq's 5 s and 1 s, in its favour.
	asynqPoll = 100 * time.Millisecond
)

// asynqPeer is asynq on a real Redis, with a worker process that publishes each task to the target.
type asynqPeer struct {
	client    *asynq.Client
	inspector *asynq.Inspector
}

func startAsynq(ctx context.Context, s *stage) (peer, error) {
	redisServer, err := exec.LookPath("redis-server")
	if err != nil {
		return nil, fmt.Errorf("redis-server is %w", errNotInstalled)
	}
	self, selfErr := os.Executable()
	ports, portErr := freePorts(ctx, 1)
	if err := errors.Join(selfErr, portErr, s.createTarget(ctx, natsjs.StreamConfig{})); err != nil {
		return nil, err
	}
	// Like JetStream's file store, it writes each change before it answers, and syncs later.
	if _, err := s.spawn(ctx, redisServer, "--bind", loopback, "--port", ports[0], "--dir", s.dir, "--appendonly", "yes", "--save", ""); err != nil {
		return nil, err
	}
	redis := asynq.RedisClientOpt{Addr: loopback + ":" + ports[0], PoolSize: callers}
	a := asynqPeer{asynq.NewClient(redis), asynq.NewInspector(redis)}
	s.closers = append(s.closers, a.client.Close, a.inspector.Close)
	if err := poll(ctx, "Redis", a.client.Ping); err != nil {
		return nil, err
	}
	_, err = s.spawn(ctx, self, "-"+workerFlag, redis.Addr, s.url)
	return a, err
}

// submit rounds the due time up, because asynq drops its fraction and would be early.
func (a asynqPeer) submit(ctx context.Context, jobs jobs) error {
	return callAll(ctx, jobs, func(ctx context.Context, j job) error {
		_, err := a.client.EnqueueContext(ctx, asynq.NewTask(j.subject(), j.body()), asynq.TaskID(j.id()), asynq.ProcessAt(wholeSecond(j.due())))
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
	server := asynq.NewServer(asynq.RedisClientOpt{Addr: redisAddress, PoolSize: callers}, asynq.Config{
		Concurrency: callers, DelayedTaskCheckInterval: asynqPoll, TaskCheckInterval: asynqPoll, LogLevel: asynq.ErrorLevel,
	})
	return server.Run(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		id, _ := asynq.GetTaskID(ctx)
		_, err := js.Publish(ctx, task.Type(), task.Payload(), natsjs.WithMsgID(id))
		return err
	}))
}
