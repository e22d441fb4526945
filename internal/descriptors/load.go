package descriptors

import (
	"context"
	"errors"
	"os"
)

// Load reads a rule file or directory.
func Load(path string, o Options) (*Rules, error) { return nil, errors.ErrUnsupported }

// Parse reads one rule file.
func Parse(name string, data []byte, o Options) (*Rules, error) { return nil, errors.ErrUnsupported }

// Watch loads the rules at path, and returns the error if that fails. Otherwise
// it calls apply with them, and again after each change, until ctx ends.
func Watch(ctx context.Context, path string, o Options, reload <-chan os.Signal, apply func(*Rules, error)) error {
	return errors.ErrUnsupported
}
