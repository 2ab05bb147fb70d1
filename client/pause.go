package client

import (
	"context"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/api"
)

// Paused describes a pause that is in force.
type Paused struct {
	// Subject is the subject or pattern that was given to [Client.Pause].
	Subject string    `json:"subject"`
	Since   time.Time `json:"since"`
}

// Pause stops deliveries to every subject that matches the pattern, until [Client.Resume] is called.
// Once Pause has returned, no more messages are sent to those subjects. Their messages can still be
// scheduled and cancelled. A pause applies to all instances of the sidecar, and survives restarts.
func (c *Client) Pause(ctx context.Context, pattern string) error {
	_, err := call[api.PauseReply](ctx, c, api.Pause, "", api.PauseRequest{Subject: pattern})
	return err
}

// Resume ends the pause of exactly this pattern, and reports whether the pattern was paused. A
// subject stays paused if it also matches another paused pattern.
func (c *Client) Resume(ctx context.Context, pattern string) (wasPaused bool, _ error) {
	reply, err := call[api.PauseReply](ctx, c, api.Resume, "", api.PauseRequest{Subject: pattern})
	if err != nil {
		return false, err
	}
	return reply.Result != api.NotFound, nil
}

// Paused lists the pauses that are in force, oldest first.
func (c *Client) Paused(ctx context.Context) ([]Paused, error) {
	status, err := call[struct{ Paused []Paused }](ctx, c, api.Status, "", struct{}{})
	return status.Paused, err
}
