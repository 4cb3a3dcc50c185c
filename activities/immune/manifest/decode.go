package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"

	"github.com/pelletier/go-toml/v2"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/json"
)

// table is a decoded object of any format. Keys match exactly, as they do for the package
// managers: a decoder that ignores case would let a decoy "Dependencies" mask the real ones.
type table map[string]any

// at follows keys through nested tables. It returns nil where the path ends early.
func (t table) at(keys ...string) table {
	for _, key := range keys {
		t = asTable(t[key])
	}
	return t
}

func (t table) text(key string) string { return asText(t[key]) }

// sorted yields the entries by key, so that reports come out the same each time.
func (t table) sorted() iter.Seq2[string, any] {
	return func(yield func(string, any) bool) {
		for _, key := range slices.Sorted(maps.Keys(t)) {
			if !yield(key, t[key]) {
				return
			}
		}
	}
}

func asTable(value any) table {
	t, _ := value.(map[string]any)
	return t
}

func asText(value any) string {
	text, _ := value.(string)
	return text
}

// asList takes a lone value as a list of one.
func asList(value any) []any {
	if list, ok := value.([]any); ok || value == nil {
		return list
	}
	return []any{value}
}

func asTexts(value any) (texts []string) {
	for _, item := range asList(value) {
		texts = append(texts, asText(item))
	}
	return texts
}

// section returns a table of dependencies. One of another shape is an error, not an empty table.
func (t table) section(key string) (table, error) {
	if found := t.at(key); found != nil || len(asList(t[key])) == 0 {
		return found, nil
	}
	return nil, fmt.Errorf("%q must map names to versions", key)
}

// Text decodes a file by its byte-order mark, if it has one.
func Text(data []byte) ([]byte, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err == nil && bytes.IndexByte(data, 0) >= 0 {
		err = errors.New("it holds NUL bytes, so it is binary, or UTF-16 without a byte-order mark")
	}
	return data, err
}

func decodeJSON(data []byte, into any) error {
	err := json.UnmarshalCaseSensitivePreserveInts(data, into)
	if isSyntax, offset := json.SyntaxErrorOffset(err); isSyntax {
		return atLine(1+bytes.Count(data[:offset], []byte("\n")), err)
	}
	return err
}

func decodeTOML(data []byte) (t table, err error) {
	err = toml.Unmarshal(data, &t)
	if position, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := position.Position()
		return nil, atLine(line, err)
	}
	return t, err
}

// decodeTOMLLock refuses an empty file, which no package manager writes.
func decodeTOMLLock(data []byte) (table, error) {
	root, err := decodeTOML(data)
	if err == nil && len(root) == 0 {
		err = errors.New("it is empty")
	}
	return root, err
}

// decodeYAML returns each document of a stream. Every scalar stays text: version 1.10 is not 1.1.
func decodeYAML(data []byte) (documents []table, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		value, err := plainValue(document.Content[0])
		if err != nil {
			return nil, err
		}
		documents = append(documents, asTable(value))
	}
}

func plainValue(n *yaml.Node) (any, error) {
	switch {
	case n.Kind == yaml.AliasNode && n.Alias.Kind == yaml.ScalarNode:
		return n.Alias.Value, nil
	case n.Kind == yaml.AliasNode || n.Tag == "!!merge":
		return nil, atLine(n.Line, errors.New("a YAML alias may stand only for a single value"))
	case n.Tag == "!!null":
		return nil, nil
	case n.Kind == yaml.ScalarNode:
		return n.Value, nil
	}
	items := make([]any, len(n.Content))
	for i, child := range n.Content {
		var err error
		if items[i], err = plainValue(child); err != nil {
			return nil, err
		}
	}
	if n.Kind == yaml.SequenceNode {
		return items, nil
	}
	entries := make(map[string]any, len(items)/2)
	for pair := range slices.Chunk(items, 2) {
		entries[asText(pair[0])] = pair[1]
	}
	return entries, nil
}

func atLine(line int, err error) error { return fmt.Errorf("line %d: %w", line, err) }
