package marker

import "context"

// Witness is Loss.
//
//go:fix inline
type Witness = Loss

// Saw is IsSet.
//
//go:fix inline
func (l *Loss) Saw(ctx context.Context) (bool, error) { return l.IsSet(ctx) }

// Note is Set.
//
//go:fix inline
func (l *Loss) Note(ctx context.Context) error { return l.Set(ctx) }
