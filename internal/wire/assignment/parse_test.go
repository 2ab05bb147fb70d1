package assignment

import (
	"fmt"
	"testing"
)

func TestIndexesAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]string{
		"2":       "[2]",
		" 02\r\n": "[2]",
		"2, 0,2":  "[0 2]",
		"[0 1]":   "[0 1]",
		"1-3,5":   "[1 2 3 5]",
		"\uFEFF1": "[1]",
	} {
		got, err := ParseIndexes(text)
		if err != nil || fmt.Sprint(got) != want {
			t.Errorf("%q: got %v and %v, want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-1", "3-1", "1.5", "0,x", "256", "0-99999999999"} {
		got, err := ParseIndexes(text)
		if err == nil || len(got) > 0 {
			t.Errorf("%q: got %v and %v, want only an error", text, got, err)
		}
	}
}
