package settings

import (
	"os"
	"path/filepath"
	"strings"
)

// runtimeLayout is the way envoyproxy/ratelimit is told where its rules are.
type runtimeLayout struct {
	root, subdirectory, appDirectory string
	withSiblings                     bool
}

// paths returns what envoyproxy/ratelimit would read. With RUNTIME_WATCH_ROOT it
// turns the slashes of each path under root/subdirectory into dots and takes
// those that start with "config.": config/a.yaml, but also config.yaml and
// config.d/a.yaml. Symbolic links stay unresolved, so that swapping one reloads.
func (l runtimeLayout) paths() []string {
	app := filepath.Join(l.root, l.subdirectory, l.appDirectory)
	if !l.withSiblings {
		return []string{app}
	}
	parent, name := filepath.Split(app)
	entries, _ := os.ReadDir(filepath.Clean(parent)) // the rule loader reports what cannot be read
	var paths []string
	for _, entry := range entries {
		path := filepath.Join(parent, entry.Name())
		if (entry.Name() == name || strings.HasPrefix(entry.Name(), name+".")) && !isEmptyDir(path) {
			paths = append(paths, path)
		}
	}
	if len(paths) == 0 {
		return []string{app}
	}
	return paths
}

func isEmptyDir(path string) bool {
	entries, err := os.ReadDir(path)
	return err == nil && len(entries) == 0
}

func (d *draft) resolveRules() {
	switch {
	case d.XDS.Enabled: // Envoy Gateway sets RUNTIME_ROOT too, to a path that it does not mount.
	case d.rulesPath != "":
		d.Rules.Path = d.rulesPath
	case d.given("RUNTIME_ROOT") || d.given("RUNTIME_SUBDIRECTORY"):
		paths := d.runtime.paths()
		d.Rules.Path = paths[0]
		if len(paths) > 1 {
			d.fail("the RUNTIME_ variables find rules in %s: move them into one directory, or set RLS_RULES to the one that is meant", strings.Join(paths, " and "))
		}
	}
}

func (d *draft) requireRules() {
	switch {
	case d.XDS.Enabled && d.rulesPath != "":
		d.fail("%s names rule files, but %s asks for rules by xDS: unset one", d.name("RLS_RULES"), d.name("CONFIG_TYPE"))
	case !d.XDS.Enabled && d.Rules.Path == "" && !d.refused["CONFIG_TYPE"]:
		d.fail("no rules: set --rules or RLS_RULES to a file or directory, or CONFIG_TYPE to GRPC_XDS_SOTW")
	}
}

func (d *draft) resolveXDS() {
	if !d.XDS.Enabled {
		return
	}
	const cert, key = "CONFIG_GRPC_XDS_CLIENT_TLS_CERT", "CONFIG_GRPC_XDS_CLIENT_TLS_KEY"
	if !d.useXDSTLS {
		d.withoutTLS("CONFIG_GRPC_XDS_SERVER_USE_TLS", cert, key, "CONFIG_GRPC_XDS_SERVER_TLS_CACERT", "CONFIG_GRPC_XDS_SERVER_TLS_SAN")
		return
	}
	d.needs(cert, key)
	d.needs(key, cert)
	d.XDS.TLS = &d.xdsTLS
}
