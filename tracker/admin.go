package tracker

import (
	"slices"
	"strconv"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// maxPauses is the most patterns that can be paused at once.
const maxPauses = 64

// Pauses returns the pauses in force. The caller must not modify the slice.
func (p *Partition) Pauses() []model.Pause { return p.queues.Pauses() }

// PausedBy returns the pattern of a pause that covers a subject, or "" if there is none.
func (p *Partition) PausedBy(subject string) string { return p.queues.PausedBy(subject) }

// applyAdmin applies an admin command.
func (p *Partition) applyAdmin(command *model.AdminCommand, answer *openAnswer) {
	switch command.Kind {
	case model.PauseSubjects:
		p.pause(command.Pattern, answer)
	case model.ResumeSubjects:
		p.resume(command.Pattern, answer)
	case model.CancelEach:
		for _, seq := range command.Seqs {
			p.actIfPending(seq, action{kind: cancelByID, answer: answer})
		}
	case model.MoveEach:
		for _, seq := range command.Seqs {
			due := command.Due + jitter(seq, command.Due, command.Jitter)
			p.actIfPending(seq, action{kind: move, answer: answer, due: due})
		}
	case model.SetSources:
		p.setSourceDefaults(command)
	case model.SetReadings:
		p.setReadings(command.Version, command.Readings)
	case model.AddHolds:
		p.addHolds(command.Holds, answer)
	}
}

// actIfPending applies one action of a bulk change. A message that has ended since it was selected
// is passed over, and is not counted.
func (p *Partition) actIfPending(seq uint64, a action) {
	p.removeIfCancelled(seq)
	row := p.load(seq)
	if row != nil && row.State == model.Pending {
		p.act(row, a)
	}
}

// pause stops deliveries to the subjects that match a pattern. Its answer waits until their messages
// in flight have been settled, so that nothing arrives after the answer.
func (p *Partition) pause(pattern string, answer *openAnswer) {
	pauses := p.queues.Pauses()
	switch {
	case findPause(pauses, pattern) >= 0:
		// The pattern is already paused.
	case len(pauses) < maxPauses:
		added := append(slices.Clone(pauses), model.Pause{Pattern: pattern, Since: p.now})
		p.queues.SetPauses(added, p.now)
	default:
		refusal := problem.Refuse(problem.Conflict, problem.TooManyPauses, strconv.Itoa(maxPauses))
		answer.setRefusal(model.FaultAt(p.Level(), refusal))
		return
	}

	if answer == nil {
		return
	}
	for _, row := range p.rowsInFlight() {
		if row.State == model.Pending && names.Match(pattern, row.Subject) {
			p.postpone(row, action{kind: awaitSettle, answer: answer})
		}
	}
}

// resume ends the pause that has exactly this pattern, if there is one.
func (p *Partition) resume(pattern string, answer *openAnswer) {
	pauses := p.queues.Pauses()
	i := findPause(pauses, pattern)
	if i < 0 {
		return
	}
	remaining := slices.Delete(slices.Clone(pauses), i, i+1)
	p.queues.SetPauses(remaining, p.now)
	answer.setMessage(&model.Message{}) // a resume concerns no message
	answer.count(model.Done)
}

// findPause returns the position of the pause that has exactly this pattern, or -1.
func findPause(pauses []model.Pause, pattern string) int {
	return slices.IndexFunc(pauses, func(pause model.Pause) bool { return pause.Pattern == pattern })
}
