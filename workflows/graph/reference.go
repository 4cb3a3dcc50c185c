package graph

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The names that a reference starts with.
const (
	rootInputs    = "inputs"
	rootNodes     = "nodes"
	rootRun       = "run"
	rootItem      = "item"
	rootPass      = "pass"
	rootPrevious  = "previous"
	rootRejection = "rejection"
)

func roots() []string {
	return []string{rootInputs, rootNodes, rootRun, rootItem, rootPass, rootPrevious, rootRejection}
}

// reference is a path into the scope, such as nodes.list.json[0].name. References are followed
// here, not by CEL, so that only what is named gets loaded and a miss can be explained.
type reference struct {
	root  string
	steps []any // field names and int64 indexes
	probe bool  // has(...): only whether it is there
	// tested marks one side of == or !=, whose other side is the literal compared.
	tested   bool
	compared any

	// Once linked, a reference to a node has that node here, and steps starts at its results.
	node *Node
}

// missingError is a field or an element that is not there.
type missingError struct{ error }

func (r reference) resolve(scope Scope) (any, error) {
	value, err := r.follow(scope)
	if r.probe {
		if _, absent := errors.AsType[missingError](err); absent {
			return false, nil
		}
		return value != nil, err
	}
	return value, err
}

func (r reference) follow(scope Scope) (any, error) {
	switch r.root {
	case rootInputs:
		return descend(scope.Inputs, r.root, r.steps)
	case rootRun:
		return descend(scope.Run, r.root, r.steps)
	case rootItem:
		return descend(scope.Item, r.root, r.steps)
	case rootPass:
		return descend(scope.Pass, r.root, r.steps)
	case rootRejection:
		return descend(scope.Rejection, r.root, r.steps)
	case rootNodes:
		return fromLookup(scope.Nodes, r.node, r.root, r.steps)
	}
	if r.node == nil && scope.Previous != nil {
		return map[string]any{}, nil // `previous` alone is only ever compared with null
	} else if r.node == nil {
		return nil, nil
	}
	return fromLookup(scope.Previous, r.node, "previous.nodes", r.steps)
}

func fromLookup(lookup Lookup, n *Node, path string, steps []any) (any, error) {
	var results map[string]any
	if lookup != nil {
		results, _ = lookup(n.ID)
	}
	return fromResults(results, n, n.ForEach != nil, path+"."+n.ID, steps)
}

// fromResults follows steps from the results of a node, or of one of its items. Whatever a node
// that did not succeed left out is null, to any depth.
func fromResults(results map[string]any, n *Node, fanOut bool, path string, steps []any) (any, error) {
	state, err := unwrap(results["state"])
	if err != nil || results == nil || len(steps) == 0 && state == "skipped" {
		return nil, err
	}
	if len(steps) == 0 {
		return allResults(results, n, path), nil
	}
	name, _ := steps[0].(string)
	value, err := unwrap(results[name])
	path, steps = path+"."+name, steps[1:]
	if err != nil && name == "json" {
		return nil, missingError{fmt.Errorf("%s: %w", path, err)}
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	list, isList := value.([]any)
	inner, isLookup := value.(Lookup)
	switch {
	case value == nil && state != "succeeded":
		return nil, nil
	case value == nil && name == "json" && len(steps) > 0:
		return nil, missingError{fmt.Errorf("%s is null, so it has no %q: the output must be one JSON value", path, fmt.Sprint(steps[0]))}
	case fanOut && isList && len(steps) == 0:
		items := make([]any, len(list))
		for i, item := range list {
			items[i] = Lazy(func() (any, error) {
				item, err := unwrap(item)
				results, _ := item.(map[string]any)
				return allResults(results, n, fmt.Sprintf("%s[%d]", path, i)), err
			})
		}
		return items, nil
	case fanOut && isList:
		item, err := descend(list, path, steps[:1])
		if results, ok := item.(map[string]any); ok {
			return fromResults(results, n, false, fmt.Sprintf("%s[%v]", path, steps[0]), steps[1:])
		}
		return nil, err
	case isLookup && n.Loop != nil && len(steps) == 0:
		all := map[string]any{}
		for _, other := range n.Loop.Graph.Nodes {
			all[other.ID] = Lazy(func() (any, error) {
				return fromLookup(inner, other, path, canonical(other, nil))
			})
		}
		return all, nil
	case isLookup && n.Loop != nil:
		return fromLookup(inner, n.Loop.Graph.byID[steps[0].(string)], path, steps[1:])
	}
	return descend(value, path, steps)
}

// allResults gives every result of one execution of a node. There, output that is not JSON has null for `json`.
func allResults(results map[string]any, n *Node, path string) map[string]any {
	all := map[string]any{}
	for name := range resultTypes(n.Kind) {
		all[name] = Lazy(func() (any, error) {
			value, err := fromResults(results, n, false, path, []any{name})
			if name == "json" {
				return value, nil
			}
			return value, err
		})
	}
	return all
}

// descend follows steps through JSON.
func descend(value any, path string, steps []any) (any, error) {
	value, err := unwrap(value)
	for _, step := range steps {
		if err != nil {
			break
		}
		object, isObject := value.(map[string]any)
		list, isList := value.([]any)
		name, isName := step.(string)
		index, _ := step.(int64)
		switch member, found := object[name]; {
		case isName && found:
			value, path = member, path+"."+name
		case isName && isObject:
			return nil, missingError{fmt.Errorf("%s has no field %q; %s", path, name, excerpt(suggest(name, slices.Sorted(maps.Keys(object)))))}
		case isName:
			return nil, missingError{fmt.Errorf("%s is %s, so it has no field %q", path, withArticle(typeOf(value)), name)}
		case !isList:
			return nil, missingError{fmt.Errorf("%s is %s, so it has no element %d", path, withArticle(typeOf(value)), index)}
		case index < 0 || index >= int64(len(list)):
			return nil, missingError{fmt.Errorf("%s has no element %d: its length is %d", path, index, len(list))}
		default:
			value, path = list[index], fmt.Sprintf("%s[%d]", path, index)
		}
		value, err = unwrap(value)
	}
	return value, err
}

// resultTypes gives the results of one execution of a node of this kind.
func resultTypes(kind Kind) map[string]string {
	var own map[string]string
	switch kind {
	case KindRun, KindExec:
		own = map[string]string{"exit_code": typeInteger, "stdout": typeString, "stderr": typeString, "json": typeAny}
	case KindPrompt:
		own = map[string]string{"text": typeString, "json": typeAny, "usage": typeObject}
	case KindAgent:
		own = map[string]string{"text": typeString, "diff": typeString, "usage": typeObject}
	case KindPatch:
		own = map[string]string{"files": typeList}
	case KindGate:
		own = map[string]string{"findings": typeList}
	case KindApproval:
		own = map[string]string{"approved": typeBoolean, "by": typeString, "comment": typeString}
	case KindLoop:
		own = map[string]string{"passes": typeInteger, rootNodes: typeObject}
	case KindWorkflow:
		own = map[string]string{"outputs": typeObject}
	case KindSlack:
		own = map[string]string{"ts": typeString, "channel": typeString}
	case KindEmail:
		own = map[string]string{"message_id": typeString}
	case KindGitHub:
		own = map[string]string{"number": typeInteger, "url": typeString, "id": typeAny, "json": typeAny}
	case KindRemember:
		own = map[string]string{"id": typeAny}
	default: // a fan-out as a whole
		own = map[string]string{"results": typeList}
	}
	own["state"], own["error"] = typeString, typeString
	return own
}

// canonical spells out a fan-out's shorthands: nodes.x is nodes.x.results, as nodes.x[0] is nodes.x.results[0].
func canonical(n *Node, steps []any) []any {
	if n.ForEach != nil && (len(steps) == 0 || typeOf(steps[0]) == typeInteger) {
		return append([]any{"results"}, steps...)
	}
	return steps
}

// plainReference parses the commonest expressions, dotted names, without starting CEL.
func plainReference(source string, awkward map[string]bool) (reference, bool) {
	names := strings.Split(source, ".")
	r := reference{root: names[0]}
	for _, name := range names[1:] {
		if !isIdentifier(name) && !awkward[name] {
			return r, false
		}
		r.steps = append(r.steps, name)
	}
	return r, slices.Contains(roots(), r.root)
}
