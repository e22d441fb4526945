package dropin_test

import (
	"fmt"
	"testing"

	"github.com/envoy-rls/envoy-rls/internal/testbed"
)

func istioConfigMap(perPage int) map[string]string {
	return map[string]string{"config.yaml": fmt.Sprintf(`
domain: ratelimit
descriptors:
  - key: PATH
    value: "/productpage"
    rate_limit: {unit: hour, requests_per_unit: 1}
  - key: PATH
    rate_limit: {unit: hour, requests_per_unit: %d}
`, perPage)}
}

// Contour's sample sets the same variables and mounts its rules at the same place.
func TestIstio(t *testing.T) {
	t.Parallel()
	p := newPod(t)
	p.mount("data/ratelimit/config", istioConfigMap(3))
	server := p.start(testbed.Env{
		"RUNTIME_ROOT":           p.path("data"),
		"RUNTIME_SUBDIRECTORY":   "ratelimit",
		"RUNTIME_WATCH_ROOT":     "false",
		"RUNTIME_IGNOREDOTFILES": "true",
		"USE_STATSD":             "false",
		"LOG_LEVEL":              "debug",
		"REDIS_SOCKET_TYPE":      "tcp",
		"REDIS_URL":              testbed.StartRedis(t).Addr,
	})
	envoy := front{Domain: "ratelimit", Actions: []string{`{request_headers: {header_name: ":path", descriptor_key: PATH}}`}}.start(t, server)
	wantLimit(t, server, envoy.URL+"/productpage", "anyone", 1)
	wantLimit(t, server, envoy.URL+"/reviews", "anyone", 3)

	p.mount("data/ratelimit/config", istioConfigMap(5))
	awaitLoads(t, server, "success", 2)
	wantLimit(t, server, envoy.URL+"/ratings", "anyone", 5)
}
