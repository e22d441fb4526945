package redis

import (
	"regexp"
	"strings"
	"testing"
)

func TestTheStartTriesEveryCommandThatCountingNeeds(t *testing.T) {
	commands := regexp.MustCompile(`call\(('[A-Z]+')`).FindAllStringSubmatch(decideScript.source+heartbeatScript.source, -1)
	if len(commands) == 0 {
		t.Fatal("found no command in the scripts")
	}
	for _, command := range commands {
		if !strings.Contains(accessScript.source, command[1]) {
			t.Errorf("accessScript does not try %s; add it there and to the ACL in docs/reliability.md", command[1])
		}
	}
}
