package checkpoint

// Browser is ExtractReader.
//
//go:fix inline
type Browser = ExtractReader
