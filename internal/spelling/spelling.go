// Package spelling finds what a misspelt word was meant to be. It ignores case.
package spelling

import (
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// longestWord bounds the work of a comparison, which is quadratic.
const longestWord = 200

// Closest returns the candidate that word is most likely a misspelling of, if
// one is within an edit for every three letters.
func Closest(word string, candidates []string) (best string, found bool) {
	if len(word) > longestWord {
		return "", false
	}
	most := (len(word) + 2) / 3
	for _, candidate := range candidates {
		if max(len(candidate)-len(word), len(word)-len(candidate)) > most {
			continue
		}
		// Two swapped letters count as two edits, so a tie goes to the word with the same letters.
		if edits := Edits(word, candidate); edits < most || edits == most && (!found || sameLetters(word, candidate)) {
			best, found, most = candidate, true, edits
		}
	}
	return best, found
}

// Edits counts the letters to add, drop or change to turn one word into the
// other. It looks at their first 200 bytes.
func Edits(a, b string) int { return levenshtein.ComputeDistance(fold(a), fold(b)) }

func fold(word string) string { return strings.ToLower(word[:min(len(word), longestWord)]) }

func sameLetters(a, b string) bool {
	x, y := []byte(fold(a)), []byte(fold(b))
	slices.Sort(x)
	slices.Sort(y)
	return slices.Equal(x, y)
}
