package graph

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// place says how an expression's field changes what it can see.
type place int

const (
	ordinary      place = iota
	authorOnly          // only inputs and run: no model may choose it
	beforeItems         // for_each, which cannot see its own item
	afterPass           // until, which sees the loop's nodes
	seesRejection       // on_reject.prompt
)

// Expr is a CEL expression.
type Expr struct {
	source, field, file string
	line                int
	place               place
	want                string // the type that the field needs, if it needs one

	literal *Template // a YAML list in place of CEL
	plain   bool      // the expression is refs[0] and nothing more, so it needs no CEL
	parsed  *parsed
	refs    []reference
}

// String gives the expression as it was written.
func (e *Expr) String() string {
	if e == nil {
		return ""
	}
	return e.source
}

// Nodes lists the ids that the expression reads under `nodes`.
func (e *Expr) Nodes() (ids []string) {
	if e == nil {
		return nil
	}
	for _, r := range e.refs {
		if r.root == rootNodes && r.node != nil {
			ids = append(ids, r.node.ID)
		}
	}
	return unique(append(ids, e.literal.Nodes()...))
}

// UsesItem reports whether the expression reads `item`. A `when` that does is asked once for each.
func (e *Expr) UsesItem() bool {
	return e != nil && slices.ContainsFunc(e.refs, func(r reference) bool { return r.root == rootItem })
}

// Eval gives nil, a bool, an int64, a float64, a string, a []any or a map[string]any.
func (e *Expr) Eval(scope Scope) (value any, err error) {
	switch {
	case e.literal != nil:
		return e.literal.Value(scope)
	case e.plain:
		if value, err = e.refs[0].resolve(scope); err == nil {
			value, err = plainValue(value)
		}
	default:
		value, err = e.parsed.eval(e.refs, scope)
	}
	if err != nil {
		return nil, e.explain(err)
	}
	return value, nil
}

// Bool evaluates a condition. A nil Expr is true, and null, the result of a skipped node, is false.
func (e *Expr) Bool(scope Scope) (bool, error) {
	if e == nil {
		return true, nil
	}
	return evalAs[bool](e, scope, typeBoolean, true)
}

// List evaluates a for_each. Null, the result of a skipped node, is empty.
func (e *Expr) List(scope Scope) ([]any, error) {
	items, err := evalAs[[]any](e, scope, typeList, true)
	if len(items) > MaxItems {
		return nil, e.explain(fmt.Errorf("it has %d items, and the limit is %d; handle them in batches", len(items), MaxItems))
	}
	return items, err
}

// Text evaluates the code of an exec node, or a patch.
func (e *Expr) Text(scope Scope) (string, error) { return evalAs[string](e, scope, typeString, false) }

func evalAs[T any](e *Expr, scope Scope, wanted string, nullable bool) (T, error) {
	value, err := e.Eval(scope)
	typed, ok := value.(T)
	if err == nil && !ok && (value != nil || !nullable) {
		err = e.explain(fmt.Errorf("it is %s, not %s; %s", withArticle(typeOf(value)), withArticle(wanted), typeRemedy(wanted)))
	}
	return typed, err
}

func typeRemedy(wanted string) string {
	switch wanted {
	case typeBoolean:
		return `compare it with something, as in x == 0 or x != ""`
	case typeList:
		return `use a node's json, or stdout.lines()`
	}
	return "name a node's text, as in nodes.ID.text"
}

func (e *Expr) render(scope Scope) (string, error) {
	value, err := e.Eval(scope)
	if err != nil {
		return "", err
	}
	text, err := toText(value)
	if err != nil {
		return "", e.explain(err)
	}
	return text, nil
}

func (e *Expr) explain(err error) error {
	return fmt.Errorf("%s:%d: %s: `%s`: %w", filepath.Base(e.file), e.line, e.field, excerpt(e.source), err)
}

// expression reads a field that is CEL as a whole. ${{ }} around it is allowed, as other tools want it.
func expression(want string, where place) codec[*Expr] {
	s := anyScalar()
	if want == typeList {
		s = schema{"type": []string{"string", "array"}}
	}
	return codec[*Expr]{s, func(d *decoder, e entry) *Expr {
		if e.value.Kind == yaml.SequenceNode && want == typeList {
			list := d.template(e, where)
			return &Expr{source: list.source, field: e.key, file: d.path, line: e.line, literal: list}
		}
		if e.value.Kind != yaml.ScalarNode || isNull(e.value) {
			d.mismatch(e, "text")
			return nil
		}
		source := strings.TrimSpace(e.value.Value)
		if inside, wrapped := strings.CutPrefix(source, openMark); wrapped && expressionEnd(inside) == len(inside)-len(closeMark) {
			source = strings.TrimSuffix(inside, closeMark)
		} else if e.value.Tag == "!!bool" {
			source = strings.ToLower(source)
		}
		expr := d.expr(source, e.key, e.value.Line, where)
		expr.want = want
		return expr
	}}
}

// expr notes an expression, for link to parse once every name in the file is known.
func (d *decoder) expr(source, field string, line int, where place) *Expr {
	e := &Expr{source: strings.TrimSpace(source), field: field, file: d.path, line: line, place: where}
	d.current.uses = append(d.current.uses, e)
	return e
}
