// Package compact has the building blocks that keep the tracker's memory small: a packed form for
// values, hashes that stand in for strings, and a map that gives its memory back.
package compact
