package conf

// Entry is Processor.
//
//go:fix inline
type Entry = Processor
