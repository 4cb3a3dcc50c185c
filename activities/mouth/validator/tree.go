package validator

import (
	"context"
	"strings"
	"sync"
	"time"

	sitter "github.com/smacker/go-tree-sitter"
	javascriptgrammar "github.com/smacker/go-tree-sitter/javascript"
	pythongrammar "github.com/smacker/go-tree-sitter/python"
	tsxgrammar "github.com/smacker/go-tree-sitter/typescript/tsx"
	typescriptgrammar "github.com/smacker/go-tree-sitter/typescript/typescript"
)

// parseTimeout stops error recovery, which can take quadratic time.
const parseTimeout = 10 * time.Second

// node is a named tree-sitter node, copied out once because each look at the original is a C call.
type node struct {
	kind, text string
	start      int
	children   []*node
}

// child counts from the end when i is negative. It returns an empty node for none.
func (n *node) child(i int) *node {
	if i < 0 {
		i += len(n.children)
	}
	if i < 0 || i >= len(n.children) {
		return &node{}
	}
	return n.children[i]
}

// find returns the first child of one of the given kinds, or an empty node.
func (n *node) find(kinds string) *node {
	for _, child := range n.children {
		if oneOf(child.kind, kinds) {
			return child
		}
	}
	return &node{}
}

// operator returns the text between a node's first and last children.
func (n *node) operator() string {
	if len(n.children) < 2 {
		return ""
	}
	return strings.TrimSpace(n.text[len(n.child(0).text)+n.child(0).start-n.start : n.child(-1).start-n.start])
}

type treeGrammar struct {
	// kinds maps a symbol to its name, or to "" if the rules have no use for it.
	kinds   []string
	parsers sync.Pool
}

func lazyGrammar(load func() *sitter.Language) func() *treeGrammar {
	return sync.OnceValue(func() *treeGrammar {
		language := load()
		g := &treeGrammar{kinds: make([]string, language.SymbolCount())}
		for i := range g.kinds {
			symbol := sitter.Symbol(i)
			if name := language.SymbolName(symbol); language.SymbolType(symbol) == sitter.SymbolTypeRegular && !oneOf(name, "comment line_continuation") {
				g.kinds[i] = name
			}
		}
		g.parsers.New = func() any {
			parser := sitter.NewParser()
			parser.SetLanguage(language)
			parser.SetOperationLimit(int(parseTimeout.Microseconds()))
			return parser
		}
		return g
	})
}

var treeGrammars = map[string]func() *treeGrammar{
	python:     lazyGrammar(pythongrammar.GetLanguage),
	javascript: lazyGrammar(javascriptgrammar.GetLanguage),
	typescript: lazyGrammar(typescriptgrammar.GetLanguage),
	tsx:        lazyGrammar(tsxgrammar.GetLanguage),
}

// parseTree parses the current source. After a syntax error it still returns
// what could be recovered; it returns nil when a limit was hit.
func (c *checker) parseTree(lang string) *node {
	// A lone carriage return ends a line, and so a comment, in these languages.
	code := strings.ReplaceAll(strings.ReplaceAll(c.source.text, "\r\n", "\n"), "\r", "\n")
	c.source.text = code
	g := treeGrammars[lang]()
	parser := g.parsers.Get().(*sitter.Parser)
	tree, err := parser.ParseCtx(context.Background(), nil, []byte(code))
	if err != nil {
		parser.Close()
		c.report(ruleLimit, "the code takes too long to parse")
		return nil
	}
	defer g.parsers.Put(parser)
	defer tree.Close()
	cursor := sitter.NewTreeCursor(tree.RootNode())
	defer cursor.Close()
	if tree.RootNode().HasError() {
		c.source.at = firstError(cursor)
		near, _, _ := strings.Cut(code[min(c.source.at, len(code)):], "\n")
		c.report(ruleSyntax, "this is not valid %s near %s", lang, quote(near))
		cursor.Reset(tree.RootNode())
	}
	root := &node{kind: "root"}
	if !g.copyChildren(cursor, code, root, 0) {
		c.reportTooDeep()
		return nil
	}
	return root
}

func firstError(cursor *sitter.TreeCursor) int {
	for !cursor.CurrentNode().IsError() && cursor.GoToFirstChild() {
		for !cursor.CurrentNode().HasError() && cursor.GoToNextSibling() {
			continue
		}
	}
	return int(cursor.CurrentNode().StartByte())
}

func (g *treeGrammar) copyChildren(cursor *sitter.TreeCursor, code string, parent *node, depth int) bool {
	if !cursor.GoToFirstChild() {
		return true
	}
	for more := true; more; more = cursor.GoToNextSibling() {
		current, kind := cursor.CurrentNode(), "ERROR"
		if symbol := int(current.Symbol()); symbol < len(g.kinds) {
			kind = g.kinds[symbol]
		}
		if kind == "" {
			continue
		}
		start := int(current.StartByte())
		child := &node{kind: kind, start: start, text: code[start:current.EndByte()]}
		parent.children = append(parent.children, child)
		if kind != "identifier" && (depth == maxDepth || !g.copyChildren(cursor, code, child, depth+1)) {
			return false
		}
	}
	return cursor.GoToParent()
}
