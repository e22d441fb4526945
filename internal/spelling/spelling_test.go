package spelling

import (
	"strings"
	"testing"
)

func TestClosest(t *testing.T) {
	long := strings.Repeat("x", longestWord)
	known := []string{"redis_tls", "redis_url", "users", "user", "minute", "RLS_MEMORY_LIMIT", long + "a"}
	for word, want := range map[string]string{
		"minuet":          "minute",
		"MINUTE":          "minute",
		"usr":             "user",
		"userz":           "users", // the first of equals
		"redis_ulr":       "redis_url",
		"RLS_MEMORY_LIMT": "RLS_MEMORY_LIMIT",
		"hour":            "",
		"":                "",
		long + "b":        "",
	} {
		if got, found := Closest(word, known); got != want || found != (want != "") {
			t.Errorf("Closest(%.20q) = %.20q, %t; want %q", word, got, found, want)
		}
	}
}
