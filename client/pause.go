package client

import (
	"context"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/api"
)

// Paused is a pattern whose subjects are held back.
type Paused struct {
	Subject string    `json:"subject"`
	Since   time.Time `json:"since"`
}

// Pause holds back every subject that a pattern covers, on all instances and through restarts. Once it
// has returned nothing more leaves. Scheduling and cancelling go on.
func (c *Client) Pause(ctx context.Context, pattern string) error {
	_, err := call[api.PauseReply](ctx, c, api.Pause, "", api.PauseRequest{Subject: pattern})
	return err
}

// Resume undoes the Pause of the same pattern, and reports whether there was one. Other patterns still hold.
func (c *Client) Resume(ctx context.Context, pattern string) (wasPaused bool, _ error) {
	reply, err := call[api.PauseReply](ctx, c, api.Resume, "", api.PauseRequest{Subject: pattern})
	return err == nil && reply.Result != api.NotFound, err
}

// Paused lists what is paused, oldest first.
func (c *Client) Paused(ctx context.Context) ([]Paused, error) {
	status, err := call[struct{ Paused []Paused }](ctx, c, api.Status, "", struct{}{})
	return status.Paused, err
}
