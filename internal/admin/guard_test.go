package admin

import (
	"net/http"
	"strings"
	"testing"
)

const alice = `{"domain":"api","entries":[{"key":"user","value":"alice"}]}`

func TestWhoMayUseThePort(t *testing.T) {
	const bearer = "Authorization: Bearer sesame"
	requests := map[string]string{
		"GET /rlconfig": "", "GET /api/status": "", "GET /debug/pprof/": "", "GET /debug/pprof/goroutine": "", "GET /api/registry/": "",
		"POST /api/usage": alice, "POST /api/reset": alice,
		"POST /api/check": `{"domain":"api","descriptors":[{"entries":[{"key":"user","value":"alice"}]}]}`,
	}
	for _, c := range []struct {
		name, token string
		headers     []string
		want        int
	}{
		{"plain request", "", nil, http.StatusOK},
		{"port-forward", "", []string{"Host: localhost:43117"}, http.StatusOK},
		{"IPv6", "", []string{"Host: [::1]:6070"}, http.StatusOK},
		{"own page", "", []string{"Sec-Fetch-Site: same-origin", "Origin: http://127.0.0.1:6070"}, http.StatusOK},
		{"address bar", "", []string{"Sec-Fetch-Site: none"}, http.StatusOK},
		{"rebound name", "", []string{"Host: other.example:6070", "Sec-Fetch-Site: same-origin"}, http.StatusForbidden},
		{"name that starts like localhost", "", []string{"Host: localhost.other.example"}, http.StatusForbidden},
		{"name that starts like an address", "", []string{"Host: 127.0.0.1.other.example"}, http.StatusForbidden},
		{"another site", "", []string{"Sec-Fetch-Site: cross-site"}, http.StatusForbidden},
		{"another port", "", []string{"Sec-Fetch-Site: same-site"}, http.StatusForbidden},
		{"another site in an old browser", "", []string{"Origin: http://other.example"}, http.StatusForbidden},
		{"token", "sesame", []string{bearer}, http.StatusOK},
		{"token and a name", "sesame", []string{"Authorization: bearer sesame", "Host: rls.example"}, http.StatusOK},
		{"no token", "sesame", nil, http.StatusUnauthorized},
		{"empty token", "sesame", []string{"Authorization: Bearer "}, http.StatusUnauthorized},
		{"part of the token", "sesame", []string{"Authorization: Bearer sesam"}, http.StatusUnauthorized},
		{"another scheme", "sesame", []string{"Authorization: Basic sesame"}, http.StatusUnauthorized},
		{"rebound name without the token", "sesame", []string{"Host: other.example"}, http.StatusUnauthorized},
		{"token from another site", "sesame", []string{bearer, "Sec-Fetch-Site: cross-site"}, http.StatusForbidden},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t, c.token, testRules)
			for line, body := range requests {
				if w := f.request(line, body, c.headers...); w.Code != c.want {
					t.Errorf("%s: got %d %q, want %d", line, w.Code, w.Body, c.want)
				}
			}
		})
	}
}

func TestPageLoadsFromALinkSoThatItCanAskForTheToken(t *testing.T) {
	f := newFixture(t, "sesame", testRules)
	for _, line := range []string{"GET /", "GET /page/status.js", "GET /page/style.css"} {
		w := f.request(line, "", "Sec-Fetch-Site: cross-site")
		if policy := w.Header().Get("Content-Security-Policy"); w.Code != http.StatusOK || policy != contentPolicy {
			t.Errorf("%s: got %d with the policy %q", line, w.Code, policy)
		}
	}
}

func TestCommandLineIsNotServed(t *testing.T) {
	if w := newFixture(t, "", testRules).request("GET /debug/pprof/cmdline", ""); w.Code != http.StatusNotFound {
		t.Errorf("got %d %q; arguments may hold a Redis password", w.Code, w.Body)
	}
}

func TestBadRequestsSayWhyAndSpendNothing(t *testing.T) {
	const good = `{"entries":[{"key":"user","value":"alice"}]}`
	f := newFixture(t, "", testRules)
	for _, c := range []struct{ line, body, want string }{
		{"POST /api/check", `{"domain":"api"}`, "no descriptors"},
		{"POST /api/check", `{"descriptors":[` + good + `]}`, "domain is empty"},
		{"POST /api/check", `{"domain":"api","descriptors":[` + good + `,{}]}`, "no entries"},
		{"POST /api/check", `{"domain":"api","descriptors":[` + strings.Repeat(good+",", maxDescriptors) + good + `]}`, "more than 32"},
		{"POST /api/check", `{"domain":"api","descriptors":[` + good + `],"costs":2}`, `unknown field "costs"`},
		{"POST /api/check", `{"domain":"api","descriptors":[` + good + `],"cost":-1}`, "cost"},
		{"POST /api/reset", `user=alice`, "not the JSON that /api/reset takes"},
		{"POST /api/usage", `{"domain":"api","entries":[{"key":"a"}],"override":"4294967296/day"}`, "not a limit like"},
		{"POST /api/usage", `{"domain":"api","entries":[{"key":"a"}],"override":"1/11 years"}`, "the most is ten years"},
	} {
		if w := f.request(c.line, c.body); w.Code != http.StatusBadRequest || !strings.Contains(w.Body.String(), c.want) {
			t.Errorf("%s %s: got %d %q, want 400 with %q", c.line, c.body, w.Code, w.Body, c.want)
		}
	}
	if total := f.status("").Total; total != (Traffic{}) {
		t.Errorf("the requests were counted: %+v", total)
	}
}
