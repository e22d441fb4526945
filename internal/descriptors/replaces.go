package descriptors

// A strayName is a name given to a descriptor instead of its limit.
type strayName struct {
	name string
	at   Position
}

// warnOfIdleReplaces warns of each name in a replaces that no limit of its domain has.
func (b *builder) warnOfIdleReplaces() {
	type limitName struct{ domain, name string }
	named := map[limitName]bool{}
	for _, rule := range b.rules.all {
		named[limitName{rule.Domain, rule.Name}] = true
		for _, l := range rule.Limits {
			named[limitName{rule.Domain, l.Name}] = true
		}
	}
	strays := map[string]Position{}
	for _, stray := range b.strayNames {
		strays[stray.name] = stray.at
	}
	for _, rule := range b.rules.all {
		for _, name := range rule.Replaces {
			if at, stray := strays[name]; stray {
				b.warnings.add(Problem{at, "name is ignored in a descriptor, so replaces does not find it; it belongs in a rate_limit"})
			} else if !named[limitName{rule.Domain, name}] {
				b.warnings.add(Problem{rule.Position, "replaces names " + quote(name) + ", but no limit in this domain has that name"})
			}
		}
	}
}
