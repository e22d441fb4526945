package redis

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
)

func TestAScriptSaysUntilWhenRedisHadNotReturned(t *testing.T) {
	const answeredAt = limiter.Instant(1_800_000_000_000_000)
	soon, late := answeredAt.Add(beatInterval), answeredAt.Add(3*beatInterval)
	for name, c := range map[string]struct {
		refusals []limiter.Instant
		want     limiter.Instant
	}{
		"it fell silent":                  {nil, answeredAt},
		"it refused a connection":         {[]limiter.Instant{soon}, soon},
		"it refused two":                  {[]limiter.Instant{soon, soon.Add(probeInterval)}, soon},
		"a successor may have taken over": {[]limiter.Instant{late}, answeredAt},
	} {
		j, now := &journal{last: answered{ran: answeredAt}}, time.Now()
		for _, at := range c.refusals {
			j.noteRefused(at)
		}
		j.doubt(now)
		j.last.ran = late.Add(time.Second) // Redis has returned
		assert.Equal(t, c.want, j.open(now).trusted, name)
	}
}
