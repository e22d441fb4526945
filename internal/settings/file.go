package settings

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/viper"
)

// quotation matches where a YAML error quotes the file, which may hold secrets.
var quotation = regexp.MustCompile("(?s) ['`].*['`]")

// readFile checks the settings file's keys and gives v its values, as text
// under their variables' names.
func (d *draft) readFile(v *viper.Viper, path string) {
	file := viper.New()
	file.SetConfigFile(path)
	file.SetConfigType("yaml")
	if err := file.ReadInConfig(); err != nil {
		if _, ok := errors.AsType[viper.ConfigParseError](err); ok {
			d.fail("settings file %s: %s", path, strings.Join(strings.Fields(quotation.ReplaceAllString(errors.Unwrap(err).Error(), "")), " "))
		} else {
			d.fail("settings file: %w", err)
		}
		return
	}

	byKey := d.fileKeys()
	texts := map[string]any{}
	for _, key := range slices.Sorted(slices.Values(file.AllKeys())) {
		source := key + " in " + path
		s, known := byKey[normalKey(key)]
		if !known {
			d.fail("%s: %s", source, whyUnknown(key, byKey))
			continue
		}
		text, err := fileText(file.Get(key), s.value.isText)
		switch {
		case err != nil:
			d.fail("%s: %w", source, err)
		case d.given(s.variable):
			d.fail("%s: the same setting as %s", source, d.name(s.variable))
		default:
			texts[s.variable], d.sources[s.variable] = text, source
		}
	}
	_ = v.MergeConfigMap(texts) // never fails
}

// fileKeys returns the settings by each key that names them in a file: the
// variable, with or without RLS_, and the flag.
func (d *draft) fileKeys() map[string]setting {
	byKey := map[string]setting{}
	for _, s := range d.rows(everySection) {
		for _, name := range []string{s.variable, strings.TrimPrefix(s.variable, "RLS_"), s.flag} {
			if name != "" {
				byKey[normalKey(name)] = s
			}
		}
	}
	return byKey
}

var keySeparators = strings.NewReplacer("-", "_", ".", "_")

// normalKey makes one key of REDIS_URL, redis-url, and url nested under redis.
func normalKey(key string) string { return keySeparators.Replace(strings.ToLower(key)) }

func whyUnknown(key string, byKey map[string]setting) string {
	why := "no such setting" + suggestion(normalKey(key), slices.Sorted(maps.Keys(byKey)))
	parent := key[:max(0, strings.LastIndex(key, "."))]
	if _, isSetting := byKey[normalKey(parent)]; isSetting {
		// Viper would lower the case of a mapping's keys.
		why += "; " + parent + " takes one line of text, as its variable does"
	}
	return why
}

// fileText returns a YAML value as it would be typed in a variable.
func fileText(raw any, isText bool) (string, error) {
	switch raw := raw.(type) {
	case nil:
		return "", nil
	case string:
		return raw, nil
	case []any:
		texts := make([]string, len(raw))
		for i, item := range raw {
			var ok bool
			if texts[i], ok = item.(string); !ok {
				return "", errors.New("put each item in quotes")
			}
		}
		return strings.Join(texts, ","), nil
	}
	if isText {
		return "", errors.New("put the value in quotes; YAML does not read it as text")
	}
	if f, ok := raw.(float64); ok {
		return strconv.FormatFloat(f, 'f', -1, 64), nil
	}
	return fmt.Sprint(raw), nil
}
