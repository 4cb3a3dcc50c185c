package graph

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// entry is one key of a mapping.
type entry struct {
	key   string
	line  int
	value *yaml.Node
}

func decodeText(content []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), content) // these decoders replace, and never fail
	return text
}

// parse gives the file's one document with its aliases resolved, or nil after reporting why not.
func (d *decoder) parse() *yaml.Node {
	root, known := d.documents[d.path]
	if !known {
		root = d.document(decodeText(d.source.Files[d.path]))
		d.documents[d.path] = root
	}
	if root == nil || !d.spend(root) {
		return nil
	}
	return root
}

func (d *decoder) document(text []byte) *yaml.Node {
	number, bangs := 0, map[[2]int]bool{}
	for line := range bytes.Lines(text) {
		number++
		if bytes.Contains(line, []byte("!")) {
			for i, r := range bytes.Runes(line) {
				if r == '!' {
					bangs[[2]int{number, i + 1}] = true
				}
			}
		}
		if !utf8.Valid(line) || bytes.ContainsFunc(line, func(r rune) bool { return r < ' ' && r != '\t' && r != '\r' && r != '\n' }) {
			d.fail(number, "this line is not UTF-8 text, or holds a control character", "save the file as UTF-8")
			return nil
		}
	}
	var root *yaml.Node
	for stream := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := stream.Decode(&document); {
		case errors.Is(err, io.EOF):
			if root == nil {
				d.fail(1, "the file is empty", "a workflow needs `nodes`")
			}
			return root
		case err != nil && bytes.ContainsRune(text, '?') && !bytes.Contains(text, []byte(maskedQuestion)):
			return unmask(d.document(bytes.ReplaceAll(text, []byte("?"), []byte(maskedQuestion))))
		case err != nil:
			d.syntaxError(text, err)
			return nil
		case isNull(document.Content[0]):
		case root != nil:
			d.fail(document.Line, "a second YAML document starts here", "keep one workflow in each file")
			return nil
		default:
			root = document.Content[0]
			d.refuseTags(root, bangs)
		}
	}
}

// maskedQuestion, a noncharacter, stands in for "?" in a second try. YAML 1.2 allows
// `{message: Ship it?}`, and the library takes any "?" inside braces for the start of a key.
const maskedQuestion = "\uFDD0"

func unmask(y *yaml.Node) *yaml.Node {
	if y != nil {
		y.Value = strings.ReplaceAll(y.Value, maskedQuestion, "?")
		for _, inner := range y.Content {
			unmask(inner)
		}
	}
	return y
}

// refuseTags reports each value that starts at a "!". YAML takes that for a tag, and would turn
// `when: ! x` or `run: ! grep x` into its opposite without a word.
func (d *decoder) refuseTags(y *yaml.Node, bangs map[[2]int]bool) {
	if bangs[[2]int{y.Line, y.Column}] && !bangs[[2]int{y.Line, y.Column + 1}] {
		d.fail(y.Line, "YAML reads a leading ! as a tag, and drops it", "put the value in quotes")
	}
	for _, inner := range y.Content {
		d.refuseTags(inner, bangs)
	}
}

func (d *decoder) syntaxError(text []byte, err error) {
	number, cause := 1, strings.TrimPrefix(err.Error(), "yaml: ")
	if where, rest, ok := strings.Cut(cause, ": "); ok && strings.HasPrefix(where, "line ") {
		number, _ = strconv.Atoi(strings.TrimPrefix(where, "line "))
		cause = rest
	}
	lines := bytes.SplitAfter(text, []byte("\n"))
	number = firstBadLine(text, lines, number, err)
	line := string(lines[number-1])
	remedy := "check the indentation, quotes and brackets here"
	switch indent := line[:len(line)-len(strings.TrimLeft(line, " \t"))]; {
	case strings.Contains(indent, "\t"):
		remedy = "indent with spaces, not tabs"
	case strings.HasPrefix(line, "```"):
		remedy = "remove the Markdown fence around the workflow"
	case bytes.ContainsRune(bytes.Join(lines[max(number-2, 0):number], nil), '\u00a0'):
		remedy = "this line or the one above holds a no-break space, as text from a web page may; type a plain space in its place"
	case strings.Contains(line, ": !"):
		remedy = "put a value that starts with ! in quotes"
	case strings.Contains(line, "${{"):
		remedy = "put the value that holds ${{ }} in quotes"
	case strings.Contains(cause, "mapping values") && strings.Count(line, ": ") > 1:
		remedy = `put a value that holds ": " in quotes, or write it as a | block`
	case strings.Contains(cause, "expected key") && (strings.Contains(line, `: "`) || strings.Contains(line, ": '") || strings.Contains(line, ": [")):
		remedy = "check the indentation; a value that starts with a quote or [ must end with one, or else be a | block"
	}
	d.fail(number, "not valid YAML: "+cause, remedy)
}

// firstBadLine finds the line at fault. The library often names the line that the enclosing block
// starts on, so search for the shortest beginning of the file that fails in the same way.
func firstBadLine(text []byte, lines [][]byte, from int, fault error) int {
	ends := make([]int, len(lines))
	for i, end := 0, 0; i < len(lines); i++ {
		end += len(lines[i])
		ends[i] = end
	}
	from = min(max(from, 1), len(lines))
	if len(text) > 256<<10 {
		return from
	}
	offset, _ := slices.BinarySearchFunc(ends[from-1:], fault, func(end int, fault error) int {
		if err := yaml.Unmarshal(text[:end], new(yaml.Node)); err != nil && err.Error() == fault.Error() {
			return 1
		}
		return -1
	})
	if from+offset > len(lines) {
		return from
	}
	return from + offset
}

// spend resolves the aliases under y, and charges their full weight to the workflow's allowance.
// The walk stops with the allowance, so an alias bomb costs no more than a large file.
func (d *decoder) spend(y *yaml.Node) bool { return d.spendAt(y, 0) }

func (d *decoder) spendAt(y *yaml.Node, depth int) bool {
	const weightOfValue = 32
	d.spent += weightOfValue + len(y.Value)
	switch {
	case depth > maxYAMLDepth:
		d.stop(y.Line, fmt.Sprintf("the YAML nests more than %d deep, or an alias contains itself", maxYAMLDepth), "flatten it")
	case d.spent > maxExpansion:
		d.stop(y.Line, fmt.Sprintf("aliases, defaults and children expand past the limit of %d MiB", maxExpansion>>20), "repeat less, or use for_each")
	}
	for i := 0; i < len(y.Content) && !d.stopped; i++ {
		if alias := y.Content[i].Alias; alias != nil {
			y.Content[i] = alias
		}
		d.spendAt(y.Content[i], depth+1)
	}
	return !d.stopped
}

// entries lists a mapping, with its merge keys written out. Anything else has no entries.
func (d *decoder) entries(y *yaml.Node) []entry {
	if y == nil || y.Kind != yaml.MappingNode {
		return nil
	}
	list := make([]entry, 0, len(y.Content)/2)
	lines := make(map[string]int, len(y.Content)/2)
	var merged []*yaml.Node
	for pair := range slices.Chunk(y.Content, 2) {
		key, value := pair[0], pair[1]
		switch first, twice := lines[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			d.fail(key.Line, "a key here is not plain text", "put a value that starts with { in quotes")
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.Tag == "!!merge":
			merged = append(merged, value)
		case twice:
			d.fail(key.Line, fmt.Sprintf("%q is given twice, first on line %d", excerpt(key.Value), first), "remove or rename one")
		default:
			lines[key.Value] = key.Line
			list = append(list, entry{key.Value, key.Line, value})
		}
	}
	for _, other := range merged {
		if other.Kind != yaml.MappingNode {
			d.fail(other.Line, "<< can merge only a mapping", "give it an alias of one")
		}
		for _, e := range d.entries(other) {
			if _, overridden := lines[e.key]; !overridden {
				lines[e.key] = e.line
				list = append(list, e)
			}
		}
	}
	return list
}

func (d *decoder) lookup(y *yaml.Node, key string) *yaml.Node { return find(d.entries(y), key).value }

// find gives the entry with this key, or a zero one.
func find(entries []entry, key string) entry {
	if i := slices.IndexFunc(entries, func(e entry) bool { return e.key == key }); i >= 0 {
		return entries[i]
	}
	return entry{}
}

func isNull(y *yaml.Node) bool { return y.Kind == yaml.ScalarNode && y.Tag == "!!null" }

// scalarValue gives a scalar its JSON type. A number that would print differently, such as the
// version 1.10 or the code 007, stays text.
func scalarValue(y *yaml.Node) any {
	switch y.Tag {
	case "!!null":
		return nil
	case "!!bool":
		return strings.EqualFold(y.Value, "true")
	case "!!int", "!!float":
		if number, ok := parseNumber(y.Value); ok {
			if text, _ := toText(number); text == strings.TrimSuffix(y.Value, ".0") {
				return number
			}
		}
	}
	return y.Value
}

// appendJSON keeps the author's order of keys, which a model follows when it fills in a schema.
func (d *decoder) appendJSON(out []byte, y *yaml.Node) []byte {
	switch y.Kind {
	case yaml.MappingNode:
		out = append(out, '{')
		for _, e := range d.entries(y) {
			key, _ := toJSON(e.key)
			out = append(d.appendJSON(append(append(out, key...), ':'), e.value), ',')
		}
		return append(bytes.TrimSuffix(out, []byte(",")), '}')
	case yaml.SequenceNode:
		out = append(out, '[')
		for _, element := range y.Content {
			out = append(d.appendJSON(out, element), ',')
		}
		return append(bytes.TrimSuffix(out, []byte(",")), ']')
	}
	value := scalarValue(y)
	if number, ok := parseNumber(y.Value); ok && y.Tag == "!!float" {
		value = number
	}
	text, _ := toJSON(value)
	return append(out, text...)
}
