package descriptors

import (
	"strings"
	"testing"
)

func TestReplacingAnUnknownNameWarns(t *testing.T) {
	const rules = `domain: other
descriptors: [{key: a, rate_limit: {name: elsewhere, unit: second, requests_per_unit: 1}}]
---
domain: d
descriptors:
  - {key: vip, rate_limit: {unlimited: true, replaces: [name: general, name: free, name: genral, name: elsewhere]}}
  - {key: user, rate_limit: {name: general, unit: second, requests_per_unit: 1}}
  - {key: staff, rate_limit: {name: free, unlimited: true}}
`
	want := `:6:5: replaces names "%s", but no limit in this domain has that name`
	got := parse(t, rules).Warnings()
	if len(got) != 2 {
		t.Fatalf("warnings:\n%v", got)
	}
	for i, name := range []string{"elsewhere", "genral"} {
		if !strings.HasSuffix(got[i].String(), strings.Replace(want, "%s", name, 1)) {
			t.Errorf("warning %d is %v; want one about %q", i, got[i], name)
		}
	}
}
