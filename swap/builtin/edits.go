package builtin

import "github.com/nats-delayer/delayer/internal/config/conf"

// editSettings are the settings of the headers processor and of the body processor.
type editSettings struct {
	remove, set, compute []conf.Value
	// wholeSet is the mapping that set comes from.
	wholeSet conf.Value
}

func readEdits(settings conf.Value) (editSettings, error) {
	fields, err := settings.Fields("set", "remove", "compute")
	if err != nil {
		return editSettings{}, err
	}
	remove, err := fields["remove"].Words()
	if err != nil {
		return editSettings{}, err
	}
	set, err := fields["set"].Pairs()
	if err != nil {
		return editSettings{}, err
	}
	compute, err := fields["compute"].Pairs()
	if err != nil {
		return editSettings{}, err
	}
	return editSettings{remove: remove, set: set, compute: compute, wholeSet: fields["set"]}, nil
}

func (e editSettings) count() int { return len(e.remove) + len(e.set) + len(e.compute) }
