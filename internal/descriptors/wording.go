package descriptors

import (
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

// longestWord is the most of a user's text that is quoted or compared.
const longestWord = 200

// quote makes a user's text safe to print, and short enough to read.
func quote(text string) string {
	if len(text) > longestWord {
		return strconv.Quote(text[:longestWord]) + "..."
	}
	return strconv.Quote(text)
}

// closest returns the candidate that word is most likely a misspelling of.
func closest(word string, candidates []string) (best string, found bool) {
	if len(word) > longestWord {
		return "", false
	}
	word = strings.ToLower(word)
	limit := (len(word) + 2) / 3
	for _, candidate := range candidates {
		if max(len(candidate)-len(word), len(word)-len(candidate)) > limit {
			continue
		}
		if distance := levenshtein.ComputeDistance(word, strings.ToLower(candidate)); distance <= limit {
			best, found, limit = candidate, true, distance-1
		}
	}
	return best, found
}

// suggest ends a message about an unknown word with the likely one, or else
// with all that are allowed.
func suggest(word string, allowed []string) string {
	if likely, ok := closest(word, allowed); ok {
		return "did you mean " + quote(likely) + "?"
	}
	return "write one of: " + strings.Join(allowed, ", ")
}
