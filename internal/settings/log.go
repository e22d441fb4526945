package settings

import (
	"io"
	"log/slog"
	"strings"
)

// Logger returns a logger that writes to w. In JSON it has the keys and level
// names of envoyproxy/ratelimit, so log pipelines built for that keep working.
func (l Log) Logger(w io.Writer) *slog.Logger {
	if !l.JSON {
		return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: l.Level}))
	}
	return slog.New(slog.NewJSONHandler(w, &slog.HandlerOptions{Level: l.Level, ReplaceAttr: renameJSONKeys}))
}

func renameJSONKeys(groups []string, a slog.Attr) slog.Attr {
	switch {
	case len(groups) > 0:
	case a.Key == slog.TimeKey:
		a.Key = "@timestamp"
	case a.Key == slog.MessageKey:
		a.Key = "@message"
	case a.Key == slog.LevelKey && a.Value.Any() == slog.LevelWarn:
		a.Value = slog.StringValue("warning")
	case a.Key == slog.LevelKey:
		a.Value = slog.StringValue(strings.ToLower(a.Value.String()))
	}
	return a
}
