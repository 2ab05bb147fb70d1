package codec

import (
	"github.com/nats-delayer/delayer/internal/wire/model"
)

var adminCommandFormat = format{magic: "DLYO", version: currentVersion}

// EncodeAdminCommand returns the body of the log entry that carries an admin command.
func EncodeAdminCommand(command *model.AdminCommand) []byte {
	w := adminCommandFormat.writer(64 + 2*len(command.Seqs))
	w.level(command.Level)
	w.uint(uint64(command.Kind))
	w.string(command.Pattern)
	var seqs deltas[uint64]
	writeList(w, command.Seqs, func(seq uint64) { seqs.write(w, seq) })
	w.int(command.Due)
	w.int(command.Jitter)
	writeList(w, command.Sources, w.sourceDefaults)
	if command.Kind == model.AddHolds {
		w.holds(command.Holds)
	}
	if command.Kind == model.SetReadings {
		w.uint(command.Version)
		writeList(w, command.Readings, w.reading)
	}
	return adminCommandFormat.frame(w)
}

// DecodeAdminCommand decodes what EncodeAdminCommand returned.
func DecodeAdminCommand(data []byte) (*model.AdminCommand, error) {
	r, err := adminCommandFormat.open(data)
	if err != nil {
		return nil, err
	}
	lastKind := model.SetReadings
	if r.version == firstVersion {
		lastKind = model.SetSources
	}
	var seqs deltas[uint64]
	command := &model.AdminCommand{
		Level:   r.level(),
		Kind:    model.AdminKind(r.atMost(int(lastKind))),
		Pattern: r.string(),
		Seqs:    readList(r, func() uint64 { return seqs.read(r) }),
		Due:     r.int(),
		Jitter:  r.int(),
		Sources: readList(r, r.sourceDefaults),
	}
	if command.Kind == model.AddHolds {
		command.Holds = r.holds()
	}
	if command.Kind == model.SetReadings {
		command.Version = r.uint()
		command.Readings = readList(r, r.reading)
	}
	return command, r.finish()
}
