package main

import (
	"fmt"
	"testing"

	"github.com/envoy-rls/envoy-rls/internal/testbed"
)

// envoyConfig takes the virtual host's rate limits, its route's action, the
// filters before the router, and the clusters.
const envoyConfig = `
static_resources:
  listeners:
    - filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: bench
                route_config:
                  virtual_hosts:
                    - {name: all, domains: ["*"], rate_limits: [%s], routes: [{match: {prefix: /}, %s}]}
                http_filters: %s
                  - name: envoy.filters.http.router
                    typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
  clusters: %s
`

// Failing closed turns a failed call into a 500, which the checks see.
const rateLimitFilter = `
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: ` + domain + `
                      timeout: 10s
                      failure_mode_deny: true
                      rate_limit_service: {transport_api_version: V3, grpc_service: {envoy_grpc: {cluster_name: ratelimit}}}`

const http2Cluster = `
    - name: %s
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}`

// startEnvoy starts an Envoy that asks s, if there is one, and then proxies to
// a second Envoy that answers 200. It returns the address of the first.
func startEnvoy(t testing.TB, s *server, w workload) string {
	upstream := testbed.StartEnvoy(t, fmt.Sprintf(envoyConfig, "", "direct_response: {status: 200}", "", "[]"), nil)
	endpoints := testbed.Clusters{"upstream": upstream.Listeners}
	var actions, filter, clusters string
	if s != nil {
		endpoints["ratelimit"], filter = []string{s.addr}, rateLimitFilter
		for _, l := range w.limits {
			actions += fmt.Sprintf("{actions: [{request_headers: {header_name: x-%s, descriptor_key: %[1]s}}]},", l.key)
		}
	}
	for name := range endpoints {
		clusters += fmt.Sprintf(http2Cluster, name)
	}
	return testbed.StartEnvoy(t, fmt.Sprintf(envoyConfig, actions, "route: {cluster: upstream}", filter, clusters), endpoints).Listeners[0]
}
