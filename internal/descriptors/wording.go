package descriptors

import (
	"strconv"
	"strings"

	"github.com/envoy-rls/envoy-rls/internal/spelling"
)

// longestWord is the most of a user's text that is quoted.
const longestWord = 200

// quote makes a user's text safe to print, and short enough to read.
func quote(text string) string {
	if len(text) > longestWord {
		return strconv.Quote(text[:longestWord]) + "..."
	}
	return strconv.Quote(text)
}

// suggest ends a message about an unknown word with the likely one, or else
// with all that are allowed.
func suggest(word string, allowed []string) string {
	if likely, ok := spelling.Closest(word, allowed); ok {
		return "did you mean " + quote(likely) + "?"
	}
	return "write one of: " + strings.Join(allowed, ", ")
}
