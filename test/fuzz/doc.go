// Package fuzz tests the readers of input. Each Fuzz target's seeds, and the findings kept in
// testdata, run as ordinary tests; "make fuzz" searches for more. The other tests go far past each
// limit and count the bytes allocated, so none of them is parallel. "make bench-growth" shows the
// cost below the limits.
package fuzz
