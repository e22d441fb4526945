package descriptors

import (
	"fmt"
	"strings"
)

// A Position is a place in a rule file. Line and Column count from 1, and are
// 0 where there is no such place, as in rules that came by xDS.
type Position struct {
	File         string
	Line, Column int
}

// String returns "file:line:column", or the file alone.
func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column)
}

// A Problem is one mistake in the rules.
type Problem struct {
	Position
	Message string
}

// String returns "file:line:column: message".
func (p Problem) String() string { return p.Position.String() + ": " + p.Message }

// Problems is the error for rules that do not load.
type Problems []Problem //nolint:errname // also the list of warnings

// Error lists every problem, one to a line.
func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}
