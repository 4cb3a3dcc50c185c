package graph

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/ext"
)

const maxExpressionLength = 100_000

var celEnv = sync.OnceValue(func() *cel.Env {
	options := []cel.EnvOption{
		cel.OptionalTypes(), cel.EnableIdentifierEscapeSyntax(), cel.CrossTypeNumericComparisons(true), cel.DefaultUTCTimeZone(true),
		cel.ParserExpressionSizeLimit(maxExpressionLength), cel.ParserRecursionLimit(maxYAMLDepth),
		ext.Strings(), ext.Lists(),
	}
	for _, root := range roots() {
		options = append(options, cel.Variable(root, cel.DynType))
	}
	env, err := cel.NewEnv(append(options, functions()...)...)
	if err != nil {
		panic(fmt.Sprintf("bug: the CEL environment: %v", err))
	}
	return env
})

// parsed is an expression's source, checked. Nodes that spell an expression alike share one.
type parsed struct {
	fault   *fault
	refs    []reference
	plain   bool
	result  string // its type
	program func() (cel.Program, error)
}

// noteName records a name that CEL would misread after a dot, such as run-tests.
func (c *compiler) noteName(name string) {
	if checkName(name) == nil && (!isIdentifier(name) || slices.Contains([]string{"in", "true", "false", "null"}, name)) {
		c.awkward[name] = true
	}
}

// quoteNames puts backquotes around the awkward names that follow a dot.
func quoteNames(source string, awkward map[string]bool) string {
	var out strings.Builder
	for i := 0; i < len(source); {
		end := i + 1
		switch c := source[i]; {
		case c == '"' || c == '\'':
			end = stringEnd(source, i)
		case '0' <= c && c <= '9': // a number, whose dot selects nothing
			for end < len(source) && strings.IndexByte("0123456789.", source[end]) >= 0 {
				end++
			}
		case isWordByte(c):
			end = i + nameLength(source[i:], false)
		case c == '.':
			if name := source[end : end+nameLength(source[end:], true)]; awkward[name] {
				out.WriteString(".`" + name + "`")
				i = end + len(name)
				continue
			}
		}
		out.WriteString(source[i:end])
		i = end
	}
	return out.String()
}

func (c *compiler) parseCEL(source string) *parsed {
	source = quoteNames(source, c.awkward)
	if c.parsed[source] == nil {
		c.parsed[source] = parseCEL(source)
	}
	return c.parsed[source]
}

func parseCEL(source string) *parsed {
	env := celEnv()
	checked, issues := env.Compile(source)
	if issues.Err() != nil {
		return &parsed{fault: celFault(source, issues.Errors()[0].Message)}
	}
	w := rewriter{ExprFactory: ast.NewExprFactory(), nextID: ast.MaxID(checked.NativeRep())}
	tree := checked.NativeRep().Expr()
	w.rewrite(tree, nil)
	return &parsed{
		refs:    w.refs,
		plain:   len(w.refs) == 1 && !w.refs[0].probe && tree.Kind() == ast.IdentKind,
		result:  celTypeName(checked.OutputType()),
		program: sync.OnceValues(func() (cel.Program, error) { return env.PlanProgram(ast.NewAST(tree, nil)) }),
	}
}

func celFault(source, message string) *fault {
	if rest, unknown := strings.CutPrefix(message, "undeclared reference to '"); unknown {
		name, _, _ := strings.Cut(rest, "'")
		if strings.Contains(source, name+"(") {
			public := slices.DeleteFunc(slices.Sorted(maps.Keys(celEnv().Functions())), func(f string) bool { return !isIdentifier(f) || f[0] == '_' })
			return &fault{fmt.Sprintf("there is no function %q", name), suggest(name, public)}
		}
		fix := map[string]string{
			"secrets": "list the secret under `secrets`, and read it from the environment",
			"steps":   `did you mean "nodes"?`, "needs": `did you mean "nodes"?`,
		}[name]
		if fix == "" {
			fix = suggest(name, roots()) + " (text goes in quotes)"
		}
		return &fault{fmt.Sprintf("%q means nothing here", name), fix}
	}
	message, _, _ = strings.Cut(message, " expecting ")
	if strings.Contains(source, openMark) {
		return &fault{message, "this field is an expression already: remove the ${{ }}"}
	}
	return &fault{message, "write CEL, as in nodes.test.exit_code == 0 && inputs.name != 'x'"}
}

func celTypeName(t *cel.Type) string {
	switch t.Kind() {
	case types.BoolKind:
		return typeBoolean
	case types.StringKind:
		return typeString
	case types.IntKind, types.UintKind:
		return typeInteger
	case types.DoubleKind:
		return typeNumber
	case types.ListKind:
		return typeList
	case types.MapKind:
		return typeObject
	}
	return typeAny
}

// rewriter turns each reference into a variable, @0, @1 and so on, and meters the work between them.
type rewriter struct {
	ast.ExprFactory
	nextID int64
	refs   []reference
}

func (w *rewriter) id() int64 {
	w.nextID++
	return w.nextID
}

// rewrite changes e in place. locals are the variables of the macros around it.
func (w *rewriter) rewrite(e ast.Expr, locals []string) {
	if r, ok := referenceOf(e); ok && !slices.Contains(locals, r.root) {
		e.SetKindCase(w.NewIdent(e.ID(), "@"+strconv.Itoa(len(w.refs))))
		w.refs = append(w.refs, r)
		return
	}
	switch e.Kind() {
	case ast.SelectKind:
		w.rewrite(e.AsSelect().Operand(), locals)
	case ast.ListKind:
		for _, element := range e.AsList().Elements() {
			w.rewrite(element, locals)
		}
	case ast.MapKind:
		for _, entry := range e.AsMap().Entries() {
			w.rewrite(entry.AsMapEntry().Key(), locals)
			w.rewrite(entry.AsMapEntry().Value(), locals)
		}
	case ast.CallKind:
		w.rewriteCall(e, locals)
	case ast.ComprehensionKind:
		loop := e.AsComprehension()
		w.rewrite(loop.IterRange(), locals)
		w.rewrite(loop.AccuInit(), locals)
		w.wrap(loop.IterRange(), meterRange)
		inner := append(slices.Clip(locals), loop.AccuVar(), loop.IterVar())
		for _, part := range []ast.Expr{loop.LoopCondition(), loop.LoopStep(), loop.Result()} {
			w.rewrite(part, inner)
		}
	}
}

func (w *rewriter) rewriteCall(e ast.Expr, locals []string) {
	call := e.AsCall()
	name, args := call.FunctionName(), call.Args()
	if call.IsMemberFunction() {
		w.rewrite(call.Target(), locals)
	}
	for i, arg := range args {
		before := len(w.refs)
		w.rewrite(arg, locals)
		if (name == operators.Equals || name == operators.NotEquals) && len(w.refs) > before && arg.Kind() == ast.IdentKind && args[1-i].Kind() == ast.LiteralKind {
			w.refs[before].tested = true
			w.refs[before].compared, _ = fromCEL(args[1-i].AsLiteral())
		}
	}
	if slices.Contains(arithmetic(), name) {
		e.SetKindCase(w.NewCall(e.ID(), "@"+name, args...))
	}
	if name == operators.Add || isWordByte(name[0]) && name[0] != '_' && !slices.Contains([]string{"or", "orValue"}, name) {
		w.wrap(e, meterResult)
	}
}

// wrap replaces e with function(e, meter).
func (w *rewriter) wrap(e ast.Expr, function string) {
	inner := w.NewUnspecifiedExpr(w.id())
	inner.SetKindCase(e)
	e.SetKindCase(w.NewCall(e.ID(), function, inner, w.NewIdent(w.id(), meterVariable)))
}

// referenceOf recognises a root followed by fields and literal indexes.
func referenceOf(e ast.Expr) (r reference, ok bool) {
	var step any
	var probe bool
	switch e.Kind() {
	case ast.IdentKind:
		return reference{root: e.AsIdent()}, slices.Contains(roots(), e.AsIdent())
	case ast.SelectKind:
		step, probe, e = e.AsSelect().FieldName(), e.AsSelect().IsTestOnly(), e.AsSelect().Operand()
	case ast.CallKind:
		args := e.AsCall().Args()
		if e.AsCall().FunctionName() != operators.Index || args[1].Kind() != ast.LiteralKind {
			return r, false
		}
		step, e = args[1].AsLiteral().Value(), args[0]
	}
	switch step.(type) {
	case string, int64:
		r, ok = referenceOf(e)
	}
	ok = ok && !r.probe
	r.steps, r.probe = append(r.steps, step), probe
	return r, ok
}
