package source

// Texts returns each of some sources with its options.
func Texts(sources []Source) []string {
	var texts []string
	for _, s := range sources {
		texts = append(texts, s.Whole())
	}
	return texts
}
