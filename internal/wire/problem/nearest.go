package problem

// Nearest returns the first of the options that takes the fewest edits to reach from a word.
func Nearest(word string, options []string) (nearest string) {
	word = Clip(word, 64)
	best := -1
	for _, option := range options {
		if d := editDistance(word, option); best < 0 || d < best {
			nearest, best = option, d
		}
	}
	return nearest
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			replace := diagonal
			if a[i] != b[j] {
				replace++
			}
			diagonal, row[j+1] = row[j+1], min(replace, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
