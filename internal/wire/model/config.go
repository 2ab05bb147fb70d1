package model

import (
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// TrackerConfig is what a partition's tracker needs besides its log.
type TrackerConfig struct {
	// Names says which targets are the deployment's own subjects, and so are refused.
	Names names.Deployment
	// Partition is the partition's number. It appears in the text of a refusal.
	Partition int
	// StartLevel is the format level of the entries before the log's first claim. Zero means the current level.
	StartLevel level.Level
	// LoadZone finds time zones. The sidecar passes [header.LoadZone]. If it is nil, every zone is
	// unknown.
	LoadZone header.ZoneLoader
}
