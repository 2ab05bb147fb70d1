// Package assign says which instance should own which partition, and which instances are alive.
// It only decides who should try: the fence in the log decides who owns. It knows nothing of the
// tracker.
package assign

// Modulo returns the partitions of the instance at index among count: those for which
// partition mod count == index.
func Modulo(partitions, count, index int) []int {
	var own []int
	for partition := range partitions {
		if count > 0 && partition%count == index {
			own = append(own, partition)
		}
	}
	return own
}
