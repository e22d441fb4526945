package descriptors

import "strings"

// A trie is a radix tree from strings to values. The zero trie is empty.
type trie[T any] struct {
	label    string // on the edge from its parent
	initials string // the first byte of each child's label
	children []*trie[T]
	value    *T // nil unless a key ends here
}

// at returns the value for key, adding a zero one if there is none.
func (t *trie[T]) at(key string) *T {
	for key != "" {
		i := strings.IndexByte(t.initials, key[0])
		if i < 0 {
			i = len(t.children)
			t.initials += key[:1]
			t.children = append(t.children, &trie[T]{label: key})
		}
		child, shared := t.children[i], 0
		for shared < min(len(key), len(child.label)) && key[shared] == child.label[shared] {
			shared++
		}
		if shared < len(child.label) {
			head, tail := child.label[:shared], child.label[shared:]
			child.label = tail
			t.children[i] = &trie[T]{label: head, initials: tail[:1], children: []*trie[T]{child}}
		}
		t, key = t.children[i], key[shared:]
	}
	if t.value == nil {
		t.value = new(T)
	}
	return t.value
}

// next returns the child whose label starts text, or nil, and the rest of text.
func (t *trie[T]) next(text string) (*trie[T], string) {
	if text == "" {
		return nil, ""
	}
	i := strings.IndexByte(t.initials, text[0])
	if i < 0 || !strings.HasPrefix(text, t.children[i].label) {
		return nil, ""
	}
	return t.children[i], text[len(t.children[i].label):]
}

// nextFromEnd is next for a text read backwards.
func (t *trie[T]) nextFromEnd(text string) (*trie[T], string) {
	if text == "" {
		return nil, ""
	}
	last := len(text) - 1
	i := strings.IndexByte(t.initials, text[last])
	if i < 0 || len(t.children[i].label) > len(text) {
		return nil, ""
	}
	child := t.children[i]
	for j := range len(child.label) {
		if child.label[j] != text[last-j] {
			return nil, ""
		}
	}
	return child, text[:len(text)-len(child.label)]
}
