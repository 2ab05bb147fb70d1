// Package codec encodes and decodes delayer's binary formats: the records and admin commands in the
// log, the pages and manifests of checkpoints, and the messages of export and import. It does no
// I/O. docs/internals/formats.md describes each format, and testdata has a sample of each.
//
// Every format is a list of fields inside a frame (frame.go). Fields have no names or tags, so a
// format's decoder must read exactly what its encoder writes, in the same order. Many decoders read
// the fields inside a struct literal, which Go evaluates from top to bottom. Do not reorder those
// lines.
//
// Decoders accept any input. They return an error for data that is damaged, and they never allocate
// a large amount of memory only because a length field asks for it.
package codec
