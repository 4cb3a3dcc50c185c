package graph

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/google/jsonschema-go/jsonschema"
	"go.yaml.in/yaml/v3"
)

func isWordByte(c byte) bool {
	return c == '_' || '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
}

// nameLength measures the name that text starts with.
func nameLength(text string, hyphens bool) (n int) {
	for n < len(text) && (isWordByte(text[n]) || hyphens && n > 0 && text[n] == '-') {
		n++
	}
	return n
}

func isIdentifier(name string) bool {
	return name != "" && nameLength(name, false) == len(name) && (name[0] < '0' || name[0] > '9')
}

// checkName holds ids to what is safe in a file name, and cannot be mistaken for `loop.inner` or `id[0]`.
func checkName(name string) error {
	if name == "" || len(name) > maxNameLength || nameLength(name, true) != len(name) {
		return fmt.Errorf("use up to %d letters, digits, _ and -, and do not start with -", maxNameLength)
	}
	return nil
}

func checkVariable(name string) error {
	if !isIdentifier(name) {
		return remedy("use letters, digits and _, and do not start with a digit")
	}
	return nil
}

func checkTitle(_ *decoder, name string) error {
	const most = 200
	if len(name) > most || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("use one line of up to %d characters", most)
	}
	return nil
}

func checkGrant(d *decoder, grant string) error {
	if d.options.CheckGrant == nil {
		return nil
	}
	return d.options.CheckGrant(grant)
}

func checkSyscalls(d *decoder, group string) error {
	if d.options.CheckSyscalls == nil {
		return nil
	}
	return d.options.CheckSyscalls(group)
}

func checkSubject(_ *decoder, subject string) error {
	tokens := strings.Split(subject, ".")
	if strings.ContainsFunc(subject, unicode.IsSpace) || slices.Contains(tokens, "") || slices.Contains(tokens[:len(tokens)-1], ">") {
		return remedy("write words between dots, with * for any word and a last > for the rest")
	}
	return nil
}

func globs() codec[[]string] {
	return list(word(func(_ *decoder, glob string) error {
		if !filepath.IsLocal(glob) || strings.HasPrefix(glob, "!") || strings.HasPrefix(glob, "~/") {
			return remedy("give a path from the workspace's root, with no .. and no leading /, ~ or !")
		}
		return nil
	}))
}

func script() codec[string] {
	return codec[string]{anyScalar(), func(d *decoder, e entry) string {
		if e.value.Kind != yaml.ScalarNode || strings.TrimSpace(e.value.Value) == "" {
			d.mismatch(e, "text")
		}
		if at := strings.Index(e.value.Value, openMark); at >= 0 {
			d.fail(lineWithin(e.value, at), "`run` takes no ${{ }}, because data pasted into a script becomes code",
				`pass it as env: {NAME: "${{ ... }}"} and use "$NAME", or as stdin`)
		}
		if strings.ContainsRune(e.value.Value, 0) {
			d.fail(e.line, "the script holds a NUL character", `use single quotes or a | block, where \0 is left to Bash`)
		}
		return e.value.Value
	}}
}

// lineWithin gives the line of a byte of a scalar. It is exact for a | block.
func lineWithin(y *yaml.Node, offset int) int {
	if y.Style&(yaml.LiteralStyle|yaml.FoldedStyle) == 0 {
		return y.Line
	}
	return y.Line + 1 + strings.Count(y.Value[:offset], "\n")
}

func answerSchema() codec[json.RawMessage] {
	return codec[json.RawMessage]{schema{"type": "object"}, func(d *decoder, e entry) json.RawMessage {
		if e.value.Kind != yaml.MappingNode {
			d.mismatch(e, "a JSON Schema, as a mapping")
			return nil
		}
		raw := d.appendJSON(nil, e.value)
		var parsed jsonschema.Schema
		err := json.Unmarshal(raw, &parsed)
		if err == nil {
			_, err = parsed.Resolve(nil)
		}
		if err != nil {
			d.fail(e.line, "schema is not a JSON Schema: "+err.Error(), "correct it; a $ref must point inside it")
			return nil
		}
		return raw
	}}
}

// respelled turns a choice's other spellings into the main one.
func respelled(c codec[string], spellings map[string]string) codec[string] {
	return codec[string]{c.schema, func(d *decoder, e entry) string {
		chosen := c.read(d, e)
		return cmp.Or(spellings[chosen], chosen)
	}}
}

// orEmpty lets a key with no value stand for an empty mapping.
func orEmpty[V any](c codec[V]) codec[V] {
	c.schema["type"] = []string{"object", "null"}
	return codec[V]{c.schema, func(d *decoder, e entry) V {
		if isNull(e.value) {
			e.value = &yaml.Node{Kind: yaml.MappingNode}
		}
		return c.read(d, e)
	}}
}

func finishPrompt(d *decoder, e entry, p *Prompt) {
	if p.Output == "" && p.Schema != nil {
		p.Output = OutputJSON
	}
	p.Output = cmp.Or(p.Output, OutputText)
	if p.Schema != nil && p.Output != OutputJSON {
		d.fail(d.lineOf(e, "schema"), "`schema` does nothing with `output: "+p.Output+"`", "use `output: json`, or remove it")
	}
	if p.Output == OutputCommand {
		p.Language = cmp.Or(p.Language, "bash")
	} else if p.Language != "" {
		d.fail(d.lineOf(e, "language"), "`language` does nothing with `output: "+p.Output+"`", "use `output: command`, or remove it")
	}
}

func finishApproval(d *decoder, e entry, a *Approval) {
	a.Approvers = unique(a.Approvers)
	if len(a.Approvers) > 0 && a.Quorum > len(a.Approvers) {
		d.fail(d.lineOf(e, "quorum"), fmt.Sprintf("a quorum of %d can never be met by %d approvers", a.Quorum, len(a.Approvers)), "name more approvers, or lower it")
	}
}

func finishEmail(d *decoder, e entry, m *Email) {
	if len(m.To) == 0 {
		d.fail(d.lineOf(e, "to"), "`to` is empty", "name a recipient")
	}
}

func finishGitHub(d *decoder, e entry, g *GitHub) {
	keys := map[string]struct{ needed, optional []string }{
		GitHubPullRequest: {[]string{"title", "head"}, []string{"body", "base", "labels", "draft"}},
		GitHubComment:     {[]string{"number", "body"}, nil},
		GitHubIssue:       {[]string{"title"}, []string{"body", "labels"}},
		GitHubAPI:         {[]string{"path"}, []string{"method", "json", "methods"}},
	}[g.Action]
	entries := d.entries(e.value)
	for _, name := range keys.needed {
		if find(entries, name).value == nil {
			d.fail(e.line, fmt.Sprintf("github's action %s has no `%s`", g.Action, name), "add it")
		}
	}
	allowed := slices.Concat([]string{"repo", "action"}, keys.needed, keys.optional)
	for _, given := range entries {
		if !slices.Contains(allowed, given.key) {
			d.fail(given.line, fmt.Sprintf("`%s` does nothing with the action %s", given.key, g.Action), "remove it")
		}
	}
	if repo, fixed := g.Repo.Static(); fixed && (strings.Count(strings.Trim(repo, "/"), "/") != 1 || strings.ContainsAny(repo, ": ")) {
		d.fail(d.lineOf(e, "repo"), fmt.Sprintf("repo cannot be %q", excerpt(repo)), "write owner/name")
	}
	// A method that is written out is the author's own choice.
	if method, fixed := g.Method.Static(); g.Methods == nil && fixed && method != "" {
		g.Methods = Templates{g.Method}
	}
}

func finishRemember(d *decoder, e entry, r *Remember) {
	if text, fixed := r.Confidence.Static(); fixed && r.Confidence != nil {
		if value, err := strconv.ParseFloat(text, 64); err != nil || !(value >= 0 && value <= 1) {
			d.fail(d.lineOf(e, "confidence"), fmt.Sprintf("confidence cannot be %q", excerpt(text)), "write a number from 0 to 1")
		}
	}
	for name, moment := range map[string]*Template{"valid_from": r.ValidFrom, "invalid_at": r.InvalidAt} {
		if text, fixed := moment.Static(); fixed && moment != nil {
			_, isSpan := parseDuration(text)
			_, isNumber := parseNumber(text) // a year or an epoch, more likely than seconds
			if _, err := time.Parse(time.DateOnly, text[:min(len(text), len(time.DateOnly))]); err != nil && (!isSpan || isNumber) {
				d.fail(d.lineOf(e, name), fmt.Sprintf("%s cannot be %q", name, excerpt(text)), "write 2030-01-31, 2030-01-31T09:00:00Z or a span such as 30d")
			}
		}
	}
	if r.ExpiresIn != 0 && r.InvalidAt != nil {
		d.fail(d.lineOf(e, "expires_in"), "`expires_in` and `invalid_at` both say when the fact ends", "keep one")
	}
}

func (d *decoder) lineOf(owner entry, key string) int {
	return cmp.Or(find(d.entries(owner.value), key).line, owner.line)
}

// unique drops repeats and keeps the order.
func unique[T comparable](values []T) []T {
	seen := make(map[T]bool, len(values))
	return slices.DeleteFunc(values, func(v T) bool {
		repeat := seen[v]
		seen[v] = true
		return repeat
	})
}
