package graph

import (
	"errors"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const openMark, closeMark = "${{", "}}"

// Template is a text field. A nil Template is empty.
type Template struct {
	source string
	pieces []piece
	// tree replaces pieces where the author wrote a list or a mapping, and stands beside them
	// for a number or a boolean. Its leaves are plain values and templates.
	tree  any
	exprs []*Expr
}

// piece is the author's words, or else an expression.
type piece struct {
	text string
	expr *Expr
}

// Part is one piece of a rendered template.
type Part struct {
	Text   string
	Source string // the expression that gave Text; empty for the author's own words
}

// String gives the field as it was written.
func (t *Template) String() string {
	if t == nil {
		return ""
	}
	return t.source
}

// Static gives the text of a template that has no expressions.
func (t *Template) Static() (text string, ok bool) {
	if t != nil && len(t.exprs) > 0 {
		return "", false
	}
	return t.String(), true
}

// Nodes lists the ids that the template reads under `nodes`.
func (t *Template) Nodes() (ids []string) {
	if t == nil {
		return nil
	}
	for _, e := range t.exprs {
		ids = append(ids, e.Nodes()...)
	}
	return unique(ids)
}

// Render gives the text. Strings keep their bytes, null is empty, and the rest is JSON.
func (t *Template) Render(scope Scope) (string, error) {
	if text, fixed := t.Static(); fixed {
		return text, nil
	}
	parts, err := t.Parts(scope)
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = part.Text
	}
	return strings.Join(texts, ""), err
}

// Parts renders piece by piece, so that a prompt can trim outputs and keep the author's words.
func (t *Template) Parts(scope Scope) (parts []Part, err error) {
	if t == nil {
		return nil, nil
	}
	if t.pieces == nil {
		value, err := t.Value(scope)
		if err != nil {
			return nil, err
		}
		text, err := toText(value)
		return []Part{{Text: text}}, err
	}
	for _, p := range t.pieces {
		part := Part{Text: p.text}
		if p.expr != nil {
			part.Source = p.expr.source
			if part.Text, err = p.expr.render(scope); err != nil {
				return nil, err
			}
		}
		parts = append(parts, part)
	}
	return parts, nil
}

// Value is Render, except that one whole ${{ }}, a number, a list or a mapping keeps its type.
func (t *Template) Value(scope Scope) (any, error) {
	if t == nil {
		return nil, nil
	}
	if e := t.whole(); e != nil {
		return e.Eval(scope)
	}
	if t.tree != nil || t.pieces == nil {
		return evalTree(t.tree, scope)
	}
	return t.Render(scope)
}

// whole gives the expression that is the whole field, if there is one.
func (t *Template) whole() *Expr {
	if len(t.pieces) == 1 {
		return t.pieces[0].expr
	}
	return nil
}

func evalTree(tree any, scope Scope) (_ any, err error) {
	switch v := tree.(type) {
	case *Template:
		return v.Value(scope)
	case []*Template:
		list := make([]any, len(v))
		for i := 0; i < len(v) && err == nil; i++ {
			list[i], err = v[i].Value(scope)
		}
		return list, err
	case map[string]*Template:
		object := make(map[string]any, len(v))
		for name, member := range v {
			if object[name], err = member.Value(scope); err != nil {
				return nil, err
			}
		}
		return object, nil
	}
	return tree, nil
}

// Reader is Render as a stream. A plain reference to a step's output is never held in memory.
func (t *Template) Reader(scope Scope) (io.ReadCloser, error) {
	if t == nil || t.pieces == nil {
		text, err := t.Render(scope)
		return io.NopCloser(strings.NewReader(text)), err
	}
	var stream concatenation
	var readers []io.Reader
	for _, p := range t.pieces {
		reader, err := p.open(scope)
		if err != nil {
			return nil, errors.Join(err, stream.Close())
		}
		readers, stream.closers = append(readers, reader), append(stream.closers, reader)
	}
	stream.Reader = io.MultiReader(readers...)
	return stream, nil
}

func (p piece) open(scope Scope) (io.ReadCloser, error) {
	if p.expr == nil {
		return io.NopCloser(strings.NewReader(p.text)), nil
	}
	if p.expr.plain {
		value, _ := p.expr.refs[0].resolve(scope) // render meets the same error, and words it
		if blob, onDisk := value.(Blob); onDisk {
			return blob.Open()
		}
	}
	text, err := p.expr.render(scope)
	return io.NopCloser(strings.NewReader(text)), err
}

type concatenation struct {
	io.Reader
	closers []io.Closer
}

func (c concatenation) Close() (err error) {
	for _, closer := range c.closers {
		err = errors.Join(err, closer.Close())
	}
	return err
}

// Templates is a list of text fields.
type Templates []*Template

// Render renders each. One whose whole value is a list gives an element for each of its own,
// and one that is null gives none.
func (ts Templates) Render(scope Scope) (texts []string, err error) {
	for _, t := range ts {
		var value any
		if t.whole() != nil {
			value, err = t.Value(scope)
		} else {
			value, err = t.Render(scope)
		}
		if err != nil {
			return nil, err
		}
		elements, isList := value.([]any)
		if !isList && value != nil {
			elements = []any{value}
		}
		for _, element := range elements {
			text, err := toText(element)
			if err != nil {
				return nil, err
			}
			texts = append(texts, text)
		}
	}
	return texts, nil
}

// text reads a text field.
func text(where place) codec[*Template] {
	return codec[*Template]{anyScalar(), func(d *decoder, e entry) *Template {
		if e.value.Kind != yaml.ScalarNode || isNull(e.value) {
			d.mismatch(e, "text")
		}
		return d.template(e, where)
	}}
}

func texts(where place) codec[Templates] {
	c := list(text(where))
	return codec[Templates]{c.schema, func(d *decoder, e entry) Templates { return c.read(d, e) }}
}

// value reads any YAML, whose strings are text fields.
func value(where place) codec[*Template] {
	return codec[*Template]{schema{}, func(d *decoder, e entry) *Template { return d.template(e, where) }}
}

// output is a value that may also be a bare expression.
func output() codec[*Template] {
	return codec[*Template]{schema{}, func(d *decoder, e entry) *Template {
		source := e.value.Value
		if (strings.HasPrefix(source, "nodes.") || strings.HasPrefix(source, "inputs.")) && !strings.Contains(source, openMark) {
			expr := d.expr(source, e.key, e.value.Line, ordinary)
			return &Template{source: source, pieces: []piece{{expr: expr}}, exprs: []*Expr{expr}}
		}
		return d.template(e, ordinary)
	}}
}

func (d *decoder) template(e entry, where place) *Template {
	y, t, first := e.value, &Template{source: e.value.Value}, len(d.current.uses)
	switch {
	case y.Kind == yaml.SequenceNode:
		list := make([]*Template, len(y.Content))
		for i, element := range y.Content {
			list[i] = d.template(entry{e.key, element.Line, element}, where)
		}
		t.tree, t.source = list, string(d.appendJSON(nil, y))
	case y.Kind == yaml.MappingNode:
		object := map[string]*Template{}
		for _, member := range d.entries(y) {
			object[member.key] = d.template(member, where)
		}
		t.tree, t.source = object, string(d.appendJSON(nil, y))
	case isNull(y):
		t.source = ""
	default:
		t.pieces = d.pieces(e, where)
		if typed := scalarValue(y); typeOf(typed) != typeString {
			t.tree = typed
		}
	}
	t.exprs = slices.Clone(d.current.uses[first:])
	return t
}

func (d *decoder) pieces(e entry, where place) (pieces []piece) {
	line := lineWithin(e.value, 0)
	for rest := e.value.Value; ; {
		before, after, found := strings.Cut(rest, openMark)
		if before != "" || !found && pieces == nil {
			pieces = append(pieces, piece{text: before})
		}
		if !found {
			return pieces
		}
		end := expressionEnd(after)
		if line != e.value.Line {
			line += strings.Count(before, "\n")
		}
		if end < 0 {
			d.fail(line, "a ${{ in "+e.key+" is never closed", `end it with }}, or write ${{ "${{" }} for the characters themselves`)
			return append(pieces, piece{})
		}
		pieces = append(pieces, piece{expr: d.expr(after[:end], e.key, line, where)})
		if line != e.value.Line {
			line += strings.Count(after[:end], "\n")
		}
		rest = after[end+len(closeMark):]
	}
}

// expressionEnd finds the }} that is neither in a string nor part of a map, or gives -1.
func expressionEnd(text string) int {
	for i, depth := 0, 0; i < len(text); i++ {
		switch {
		case text[i] == '"' || text[i] == '\'':
			i = stringEnd(text, i) - 1
		case text[i] == '{':
			depth++
		case text[i] == '}' && depth > 0:
			depth--
		case strings.HasPrefix(text[i:], closeMark):
			return i
		}
	}
	return -1
}

// stringEnd gives the offset after the CEL string that starts at text[start].
func stringEnd(text string, start int) int {
	quote, raw := text[start:start+1], start > 0 && (text[start-1] == 'r' || text[start-1] == 'R')
	if triple := strings.Repeat(quote, 3); strings.HasPrefix(text[start:], triple) {
		quote = triple
	}
	for i := start + len(quote); i < len(text); i++ {
		if strings.HasPrefix(text[i:], quote) {
			return i + len(quote)
		}
		if text[i] == '\\' && !raw {
			i++
		}
	}
	return len(text)
}
