package settings

import (
	"cmp"
	"net/netip"
	"os"
	"strings"
	"time"
)

// remoteDrainDelay gives a load balancer time to see the failed health check.
const remoteDrainDelay = 2 * time.Second

func (d *draft) resolveListeners() {
	d.resolveServerTLS()
	if !d.given("RLS_JSON") {
		// /json spends the same budgets, and asks for no certificate.
		d.HTTP.JSON = d.GRPC.TLS == nil || d.GRPC.TLS.ClientCAFile == ""
	}
	if !d.given("RLS_DRAIN_DELAY") && !isLoopback(d.GRPC.Host) {
		d.Shutdown.DrainDelay = remoteDrainDelay
	}
}

func (d *draft) resolveServerTLS() {
	const use, cert, key, san = "GRPC_SERVER_USE_TLS", "GRPC_SERVER_TLS_CERT", "GRPC_SERVER_TLS_KEY", "GRPC_CLIENT_TLS_SAN"
	if !d.useGRPCTLS {
		d.withoutTLS(use, cert, key, "GRPC_CLIENT_TLS_CACERT", "GRPC_SERVER_TLS_CA_CERT", san)
		return
	}
	d.needs(use, cert)
	d.needs(use, key)
	d.grpcTLS.ClientCAFile = cmp.Or(d.grpcTLS.ClientCAFile, d.gatewayCAFile)
	if d.grpcTLS.ClientCAFile == "" {
		d.needs(san, "GRPC_CLIENT_TLS_CACERT")
	}
	d.GRPC.TLS = &d.grpcTLS
}

// withoutTLS deals with TLS settings whose switch is off. Turning it off is a
// choice. Forgetting it would leave in plaintext what was meant to be protected.
func (d *draft) withoutTLS(use string, variables ...string) {
	for _, variable := range variables {
		switch {
		case !d.given(variable):
		case d.given(use):
			d.note(variable, d.name(use)+" is false.")
		default:
			d.fail("%s is set, but TLS is off: set %s to true, or to false if plaintext is meant", d.name(variable), use)
		}
	}
}

// needs refuses a setting that is given without another.
func (d *draft) needs(variable, other string) {
	if d.given(variable) && !d.given(other) {
		d.fail("%s needs %s", d.name(variable), other)
	}
}

func (d *draft) resolveAdmin() {
	const token, tokenFile = "RLS_ADMIN_TOKEN", "RLS_ADMIN_TOKEN_FILE" //nolint:gosec // Names, not credentials.
	switch {
	case d.given(token) && d.given(tokenFile):
		d.fail("%s and %s are both set: unset one", d.name(token), d.name(tokenFile))
	case d.given(token):
		d.setAdminToken(token, d.Admin.Token.Reveal())
	case d.given(tokenFile):
		data, err := os.ReadFile(d.adminTokenFile)
		if err != nil {
			d.fail("%s: %w", d.name(tokenFile), err)
			return
		}
		d.setAdminToken(tokenFile, strings.TrimPrefix(string(data), "\ufeff"))
	case !isLoopback(d.Admin.Host):
		d.fail("%s is %q: beyond loopback the admin port needs %s or %s", d.name("DEBUG_HOST"), d.Admin.Host, token, tokenFile)
	}
}

func (d *draft) setAdminToken(variable, token string) {
	token = strings.TrimSpace(token)
	if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' }) {
		d.fail("%s: want a token of one line of printable ASCII, since it travels in a header", d.name(variable))
	}
	d.Admin.Token = Secret(token)
}

func isLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return err == nil && addr.IsLoopback() || strings.EqualFold(host, "localhost")
}
