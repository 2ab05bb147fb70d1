// Package private keeps the sidecar's own calls out of the public API.
//
// The top-level packages hold code that only the sidecar and the delayer command use. Go has no
// way to export a name to one module alone, so such a function takes a parameter whose type is
// declared under internal/, which no outside program can build. A function that has no such
// parameter of its own takes a [Key]. The compatibility guard leaves these functions out of the
// baseline, along with the types that only they return.
package private

// Key marks a function that only this module can call. Pass private.Key{}.
type Key struct{ _ struct{} }
