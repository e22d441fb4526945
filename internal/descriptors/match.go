package descriptors

import (
	"net/netip"
	"strings"
)

// A Domain is the tree of descriptors that calls naming it are matched against.
type Domain struct {
	Name     string
	Position Position // where it was first declared
	root     Node
}

// Match returns the rule for a descriptor, or nil if no limit applies.
// It does not allocate, except to reject a malformed address beside a cidr.
func (d *Domain) Match(entries []Entry) *Rule {
	if node, matched := d.walk(entries); matched == len(entries) {
		return node.Rule
	}
	return nil
}

// walk descends as far as entries lead, and never backtracks. It returns the
// last node reached and the number of entries that led there.
func (d *Domain) walk(entries []Entry) (node *Node, matched int) {
	node = &d.root
	for i, entry := range entries {
		child := node.Child(entry)
		if child == nil {
			return node, i
		}
		node = child
	}
	return node, len(entries)
}

// Root returns the node, without step or rule, whose children are the
// domain's top-level descriptors.
func (d *Domain) Root() *Node { return &d.root }

// A Node is one descriptor of a rule file.
type Node struct {
	Rule *Rule // nil if the descriptor limits nothing itself
	Step
	Position Position

	order    int // among its siblings
	children []*Node
	byKey    map[string]*choices
	wildKeys *patterns // children with a star in their key
}

// choices indexes the children that share a key.
type choices struct {
	exact    map[string]*Node
	networks networks
	patterns *patterns
	bare     *Node
}

// Children returns the descriptors nested in n, in file order.
func (n *Node) Children() []*Node { return n.children }

// Child returns the child that an entry selects, or nil: the one with its
// exact value, else the narrowest network, else the first pattern in file
// order, else the one with its key alone.
func (n *Node) Child(e Entry) *Node {
	var pattern, bare *Node
	if c := n.byKey[e.Key]; c != nil {
		if child := c.exact[e.Value]; child != nil {
			return child
		}
		if child := c.networks.narrowest(e.Value); child != nil {
			return child
		}
		pattern, bare = c.patterns.first(e.Value, nil), c.bare
	}
	if n.wildKeys != nil {
		pattern = n.wildKeys.firstJoined(e, pattern)
	}
	if pattern != nil {
		return pattern
	}
	return bare
}

// adopt adds a child, unless a sibling already stands for the same values; it
// then returns that sibling. Call seal after the last child.
func (n *Node) adopt(child *Node) (duplicate *Node) {
	if n.byKey == nil {
		n.byKey = map[string]*choices{}
	}
	c := n.byKey[child.Key]
	if c == nil {
		c = &choices{}
		n.byKey[child.Key] = c
	}
	// The text of a pattern or network is also an exact match for it.
	if child.Value == "" {
		if c.bare != nil {
			return c.bare
		}
		c.bare = child
	} else {
		if sibling := c.exact[child.Value]; sibling != nil {
			return sibling
		}
		if c.exact == nil {
			c.exact = map[string]*Node{}
		}
		c.exact[child.Value] = child
	}
	child.order = len(n.children)
	n.children = append(n.children, child)
	switch {
	case child.Kind == CIDR:
		c.networks = append(c.networks, network{prefix: netip.MustParsePrefix(child.Value), node: child})
	case child.hasWildKey():
		n.wildKeys = n.wildKeys.with(child.join("_"), child)
	case child.Kind == Pattern:
		c.patterns = c.patterns.with(child.Value, child)
	}
	return nil
}

// seal readies n and everything below it for matching.
func (n *Node) seal() {
	for _, c := range n.byKey {
		c.networks.index()
	}
	for _, child := range n.children {
		child.seal()
	}
}

// hasWildKey reports whether the step is a pattern over "key_value" as one text.
func (s Step) hasWildKey() bool { return strings.Contains(s.Key, "*") }

// Accepts reports whether an entry would select this step if it had no siblings.
func (s Step) Accepts(e Entry) bool {
	var parent Node
	parent.adopt(&Node{Step: s})
	parent.seal()
	return parent.Child(e) != nil
}
