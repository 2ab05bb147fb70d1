package tracker

import (
	"iter"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

// Remembered is HistoryRange.
//
//go:fix inline
func (p *Partition) Remembered() (first, next uint64) { return p.HistoryRange() }

// Endings is FinalStates.
//
//go:fix inline
func (p *Partition) Endings(from uint64) iter.Seq[model.FinalState] { return p.FinalStates(from) }
