package fleet

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
)

// Plan is a forwarder.
//
//go:fix inline
type Plan = assignment.Plan

// Slot is a forwarder.
//
//go:fix inline
type Slot = assignment.Slot

// Seed is a forwarder.
//
//go:fix inline
type Seed = assignment.Seed

// Report is a forwarder.
//
//go:fix inline
type Report = assignment.Report

// InstanceReport is a forwarder.
//
//go:fix inline
type InstanceReport = assignment.InstanceReport

// Movement is a forwarder.
//
//go:fix inline
type Movement = assignment.Movement

// Transfer is a forwarder.
//
//go:fix inline
type Transfer = assignment.Transfer

// Outcome is a forwarder.
//
//go:fix inline
type Outcome = assignment.Outcome

// Change is a forwarder.
//
//go:fix inline
type Change = assignment.Change

// Seat is a forwarder.
//
//go:fix inline
type Seat = assignment.Member

// Beat is a forwarder.
//
//go:fix inline
type Beat = assignment.Heartbeat

// MaxPartitions is a forwarder.
//
//go:fix inline
const MaxPartitions = assignment.MaxPartitions

// PlanKey is a forwarder.
//
//go:fix inline
const PlanKey = assignment.PlanKey

// StickyMapping is a forwarder.
//
//go:fix inline
const StickyMapping = assignment.StickyMapping

// ModuloMapping is a forwarder.
//
//go:fix inline
const ModuloMapping = assignment.ModuloMapping

// ParseIndexes is a forwarder.
//
//go:fix inline
func ParseIndexes(text string) ([]int, error) {
	return assignment.ParseIndexes(text)
}

// ParseGroup is a forwarder.
//
//go:fix inline
func ParseGroup(text string) (string, error) {
	return assignment.ParseGroup(text)
}

// ParseMapping is a forwarder.
//
//go:fix inline
func ParseMapping(text string) (string, error) {
	return assignment.ParseMapping(text)
}

// Ordinal is a forwarder.
//
//go:fix inline
func Ordinal(hostname string) (int, error) {
	return assignment.Ordinal(hostname)
}

// Ranges is a forwarder.
//
//go:fix inline
func Ranges(numbers []int) string {
	return assignment.Ranges(numbers)
}

// ByIndex is a forwarder.
//
//go:fix inline
func ByIndex(a, b []int) int {
	return assignment.ByIndex(a, b)
}

// NewID is a forwarder.
//
//go:fix inline
func NewID() string {
	return assignment.NewID()
}

// Hostname is a forwarder.
//
//go:fix inline
func Hostname() string {
	return assignment.Hostname()
}

// CheckWish is a forwarder.
//
//go:fix inline
func CheckWish(indexes []int, count, partitions int) ([]int, error) {
	return assignment.CheckRequestedIndexes(indexes, count, partitions)
}

// Scale is a forwarder.
//
//go:fix inline
func Scale(count int, mapping string) assignment.Scale {
	return assignment.Scale{Count: count, Mapping: mapping}
}

// Move is a forwarder.
//
//go:fix inline
func Move(instance string, indexes []int, swap bool) assignment.Move {
	return assignment.Move{Instance: instance, Indexes: indexes, Swap: swap}
}

// Reconfigure is a forwarder.
//
//go:fix inline
func Reconfigure(member func() *Member) http.Handler {
	return ReconfigureHandler(private.Key{}, member)
}

// Retire is a forwarder.
//
//go:fix inline
func (m *Member) Retire(ctx context.Context) error { return m.HandOver(ctx) }

// Wants is a forwarder.
//
//go:fix inline
func (m *Member) Wants() []int { return m.RequestedIndexes() }

// ErrNoPlan is a forwarder: use assignment.ErrNoPlan.
var ErrNoPlan = assignment.ErrNoPlan

// Turn is a forwarder: use Placement.
type Turn struct {
	*Placement
	Partition int
}

// Config is a forwarder: use assignment.MemberConfig.
type Config struct {
	Store    Store
	Seed     assignment.Seed
	Wants    []int
	Logger   *slog.Logger
	Self     func() assignment.Heartbeat
	Work     func(context.Context, *Turn) error
	OnSteady func(partitions []int)
}

// NewMember is a forwarder: use Store.NewMember.
func NewMember(c Config) *Member {
	config := assignment.MemberConfig{Seed: c.Seed, RequestedIndexes: c.Wants, Logger: c.Logger, Heartbeat: c.Self, OnSteady: c.OnSteady}
	return c.Store.NewMember(config, func(ctx context.Context, p *Placement) error {
		return c.Work(ctx, &Turn{Placement: p, Partition: p.Partition()})
	})
}

// maxSeats is a forwarder for the table of limits: use maxMembers.
const maxSeats = maxMembers

var _ = maxSeats
