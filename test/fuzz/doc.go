// Package fuzz tests the code that reads input: headers, names, config files, import files and the
// stored formats. Expressions are tested in the same ways in swap/internal/expression.
//
// The seeds of each Fuzz target, and the inputs kept in testdata, run as ordinary tests. "make fuzz"
// searches for more inputs. The other tests go far past each limit and count the bytes that the whole
// process allocates, so no test here may be parallel. "make bench-growth" shows how the cost grows
// below the limits.
package fuzz
