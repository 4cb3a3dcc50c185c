package patch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// document is a text file as lines, each with its own line break.
type document struct {
	mark      string // the byte-order mark, if it has one
	lines     []string
	newline   string           // the line break that most lines have
	positions map[string][]int // of each line, without its outer white space
	work      *int
}

func newDocument(content string, work *int) *document {
	text, marked := strings.CutPrefix(content, byteOrderMark)
	d := &document{lines: slices.Collect(strings.Lines(text)), newline: "\n", work: work}
	if marked {
		d.mark = byteOrderMark
	}
	if 2*strings.Count(text, "\r\n") > strings.Count(text, "\n") {
		d.newline = "\r\n"
	}
	*work += len(d.lines) + len(text)/16
	return d
}

// convert gives text the document's line breaks.
func (d *document) convert(text string) string {
	if d.newline == "\n" {
		return text
	}
	return strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\n", d.newline)
}

func (d *document) where(line string) []int {
	if d.positions == nil {
		d.positions = make(map[string][]int, len(d.lines))
		for i, line := range d.lines {
			d.positions[strings.TrimSpace(line)] = append(d.positions[strings.TrimSpace(line)], i)
		}
		*d.work += 10 * len(d.lines)
	}
	return d.positions[strings.TrimSpace(line)]
}

// How well a hunk's old lines fit a place, best first.
const (
	exact      = iota
	spacing    // but for white space at the ends of lines, or context that lost its first space
	reindented // but for one consistent change of indentation
	misfit
)

// match is a place where a hunk fits.
type match struct {
	at, fit  int
	reindent func(string) string
}

// errNoMatch is wrapped when a hunk fits nowhere.
var errNoMatch = invalid("does not match the file")

// apply gives the content once every hunk is in place. Each is looked for in the original.
func (d *document) apply(hunks []*hunk, noun string) (string, error) {
	removed, added := make([]bool, len(d.lines)), map[int][]string{}
	open := len(d.lines) > 0 && !strings.HasSuffix(d.lines[len(d.lines)-1], "\n")
	drift := 0
	for i, h := range hunks {
		name := noun
		if len(hunks) > 1 {
			name = fmt.Sprintf("%s %d", noun, i+1)
		}
		if d.mark != "" {
			for j := range h.lines {
				h.lines[j].text = strings.TrimPrefix(h.lines[j].text, byteOrderMark)
			}
		}
		m, err := d.locate(h, drift)
		if err != nil {
			return "", fmt.Errorf("%s %w", name, err)
		}
		if h.numbered && len(h.without('+')) > 0 {
			drift = m.at - (h.start - 1)
		}
		at, own := m.at, -1
		for _, l := range h.lines {
			if l.mark == '-' && removed[at] || l.mark == '+' && added[at] != nil && own != at {
				return "", invalidf("%s changes line %d, as an earlier one does; merge them", name, at+1)
			}
			if l.mark == '+' {
				added[at], own = append(added[at], d.convert(m.reindent(l.text)+"\n")), at
			} else {
				removed[at] = removed[at] || l.mark == '-'
				at++
			}
		}
		if at == len(d.lines) && (h.oldOpen || h.newOpen) {
			open = h.newOpen
		}
	}
	return d.assemble(removed, added, open), nil
}

// assemble writes the lines out. open leaves the last without a line break.
func (d *document) assemble(removed []bool, added map[int][]string, open bool) string {
	var lines []string
	for i := 0; i <= len(d.lines); i++ {
		lines = append(lines, added[i]...)
		if i < len(d.lines) && !removed[i] {
			lines = append(lines, d.lines[i])
			if !strings.HasSuffix(d.lines[i], "\n") {
				lines[len(lines)-1] += d.newline
			}
		}
	}
	text := strings.Join(lines, "")
	if open {
		var crlf bool
		if text, crlf = strings.CutSuffix(text, d.newline); !crlf {
			text = strings.TrimSuffix(text, "\n")
		}
	}
	return d.mark + text
}

// locate finds the one place that a hunk means. drift is how far off the last hunk's number was.
func (d *document) locate(h *hunk, drift int) (match, error) {
	old := h.without('+')
	if len(old) == 0 {
		return d.insertion(h, drift)
	}
	claimed := h.start - 1 + drift
	for _, at := range []int{h.start - 1, claimed} {
		if m := d.fit(old, at); h.numbered && m.fit == exact {
			return m, nil
		}
	}
	matches := d.search(old)
	switch {
	case *d.work > maxWork:
		return match{}, invalid("takes too long to place; give it exact line numbers, or send the whole file")
	case len(matches) == 0 && h.trimBlankContext():
		return d.locate(h, drift)
	case len(matches) == 0:
		return match{}, fmt.Errorf("%w: %s", errNoMatch, d.explain(h, old))
	case len(matches) == 1:
		return matches[0], nil
	}
	if last := matches[len(matches)-1]; (h.atEnd || h.oldOpen) && last.at+len(old) == len(d.lines) {
		return last, nil
	}
	if heading := d.heading(h); heading >= 0 {
		if i := slices.IndexFunc(matches, func(m match) bool { return m.at+len(old) > heading }); i >= 0 {
			return matches[i], nil
		}
	}
	first, second := matches[0].at, matches[1].at
	// A number that is a little off still decides, but 1 is what a model writes when it has no idea.
	distance := func(m match) int { return max(m.at-claimed, claimed-m.at) }
	slices.SortFunc(matches, func(a, b match) int { return cmp.Compare(distance(a), distance(b)) })
	if h.numbered && h.start > 1 && 3*distance(matches[0]) < distance(matches[1]) {
		return matches[0], nil
	}
	return match{}, invalidf("matches %d places, such as lines %d and %d; include more of the lines around it", len(matches), first+1, second+1)
}

// insertion places a hunk that has only new lines.
func (d *document) insertion(h *hunk, drift int) (match, error) {
	m := match{at: len(d.lines), reindent: unchanged}
	switch {
	case len(d.lines) == 0 || h.atEnd:
	case h.numbered:
		m.at = min(max(h.start+drift, 0), len(d.lines))
	case d.heading(h) >= 0:
		m.at = d.heading(h) + 1
	default:
		return m, invalid("does not say where its lines go; include the lines before and after them")
	}
	return m, nil
}

// heading finds the one line that a hunk's header quotes, or gives -1.
func (d *document) heading(h *hunk) int {
	found := -1
	for i := 0; h.heading != "" && i < len(d.lines); i++ {
		if *d.work++; strings.HasPrefix(strings.TrimSpace(d.lines[i]), h.heading) {
			if found >= 0 {
				return -1
			}
			found = i
		}
	}
	return found
}

// trimBlankContext drops the empty lines and dots that models pad a hunk with, and reports whether there were any.
func (h *hunk) trimBlankContext() bool {
	padding := func(l hunkLine) bool { return l.mark == ' ' && strings.Trim(l.text, " \t\r.") == "" }
	lines, start := h.lines, h.start
	for len(lines) > 0 && padding(lines[0]) {
		lines, start = lines[1:], start+1
	}
	for len(lines) > 0 && padding(lines[len(lines)-1]) {
		lines = lines[:len(lines)-1]
	}
	if len(lines) == len(h.lines) || !slices.ContainsFunc(lines, func(l hunkLine) bool { return l.mark != '+' }) {
		return false
	}
	h.lines, h.start = lines, start
	return true
}

// search gives the places with the best fit, in order. It starts from the hunk's rarest line.
func (d *document) search(old []hunkLine) (best []match) {
	rarest := 0
	for i, l := range old {
		if len(d.where(l.text)) < len(d.where(old[rarest].text)) {
			rarest = i
		}
	}
	for _, position := range d.where(old[rarest].text) {
		switch m := d.fit(old, position-rarest); {
		case *d.work > maxWork:
			return nil
		case m.fit == misfit:
		case len(best) == 0 || m.fit < best[0].fit:
			best = []match{m}
		case m.fit == best[0].fit:
			best = append(best, m)
		}
	}
	return best
}

func (d *document) fit(old []hunkLine, at int) match {
	if at < 0 || at+len(old) > len(d.lines) {
		return match{fit: misfit}
	}
	lines, m := d.lines[at:], match{at: at, reindent: unchanged}
	differing := 0
	for i, l := range old {
		*d.work++
		switch {
		case strings.TrimRight(l.text, "\r") == strings.TrimRight(lines[i], "\r\n"):
		case strings.TrimSpace(l.text) != strings.TrimSpace(lines[i]):
			return match{fit: misfit}
		case aligned(l, lines[i], unchanged):
			m.fit = max(m.fit, spacing)
		default:
			m.fit, differing = reindented, i
		}
	}
	if m.fit != reindented {
		return m
	}
next:
	for _, m.reindent = range reindentations(indentOf(old[differing].text), indentOf(lines[differing])) {
		for i, l := range old {
			if *d.work++; !aligned(l, lines[i], m.reindent) {
				continue next
			}
		}
		return m
	}
	return match{fit: misfit}
}

func aligned(l hunkLine, line string, reindent func(string) string) bool {
	indent := indentOf(line)
	return blank(line) || indentOf(reindent(l.text)) == indent || l.mark == ' ' && " "+indentOf(l.text) == indent
}

func unchanged(line string) string { return line }

// reindentations lists the ways in which a patch's indentation could turn into the file's.
func reindentations(patch, file string) (ways []func(string) string) {
	add := func(change func(indent string) string) {
		ways = append(ways, func(line string) string {
			if blank(line) {
				return line
			}
			return change(indentOf(line)) + line[len(indentOf(line)):]
		})
	}
	if missing, ok := strings.CutSuffix(file, patch); ok {
		add(func(indent string) string { return missing + indent })
	}
	if extra, ok := strings.CutSuffix(patch, file); ok {
		add(func(indent string) string { return strings.TrimPrefix(indent, extra) })
	}
	for _, spaces := range []string{"    ", "  ", "        "} {
		add(func(indent string) string { return strings.ReplaceAll(indent, spaces, "\t") })
		add(func(indent string) string { return strings.ReplaceAll(indent, "\t", spaces) })
	}
	return ways
}

// explain shows the likeliest place for a hunk that fits nowhere, and the first line that differs there.
func (d *document) explain(h *hunk, old []hunkLine) string {
	const advice = "; copy the old lines exactly as the file has them"
	if updated := h.without('-'); slices.ContainsFunc(updated, func(l hunkLine) bool { return l.mark == '+' && !blank(l.text) }) && len(d.search(updated)) > 0 {
		return "it has the new lines already; leave this edit out"
	}
	votes, best := map[int]int{}, -1
	for i, l := range old {
		if places := d.where(l.text); !blank(l.text) && len(places) <= 100 {
			for _, position := range places {
				if votes[position-i]++; position >= i && (best < 0 || votes[position-i] > votes[best]) {
					best = position - i
				}
			}
		}
	}
	if best < 0 {
		first := max(slices.IndexFunc(old, func(l hunkLine) bool { return !blank(l.text) }), 0)
		return "no place in it starts with the line " + excerpt(old[first].text) + advice
	}
	for _, clean := range []func(string) string{strings.TrimSpace, func(s string) string { return strings.TrimRight(s, " \t\r\n") }} {
		for i, l := range old {
			if best+i == len(d.lines) {
				return fmt.Sprintf("it ends at line %d, where the patch goes on with %s%s", best+i, excerpt(l.text), advice)
			}
			if clean(l.text) != clean(d.lines[best+i]) {
				return fmt.Sprintf("its line %d is %s, where the patch has %s%s", best+i+1, excerpt(d.lines[best+i]), excerpt(l.text), advice)
			}
		}
	}
	return advice[2:]
}

// substitute replaces the one occurrence of search, as whole lines or else as part of one.
func (d *document) substitute(e *edit) (string, error) {
	const noun = "the SEARCH text"
	text := strings.Join(d.lines, "")
	search, replace := d.convert(e.search), d.convert(e.content)
	if e.quoted {
		search, replace = strings.TrimSuffix(search, d.newline), strings.TrimSuffix(replace, d.newline)
	}
	first := strings.Index(text, search)
	once := first >= 0 && first == strings.LastIndex(text, search)
	if once && !e.quoted {
		return d.mark + text[:first] + replace + text[first+len(search):], nil
	}
	ambiguous := invalidf("%s occurs more than once; include more of the lines around it", noun)
	if first >= 0 && !e.quoted {
		return "", ambiguous
	}
	content, err := d.apply([]*hunk{hunkOf(e.search, e.content)}, noun)
	switch {
	case !errors.Is(err, errNoMatch) || first < 0:
		return content, err
	case !once:
		return "", ambiguous
	case splitsWord(text, first) || splitsWord(text, first+len(search)):
		return "", err // "x = 1" does not mean "max = 10"
	}
	return d.mark + text[:first] + replace + text[first+len(search):], nil
}

func splitsWord(text string, at int) bool {
	inWord := func(c byte) bool {
		return c == '_' || c >= 0x80 || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
	}
	return at > 0 && at < len(text) && inWord(text[at-1]) && inWord(text[at])
}

// hunkOf makes a hunk of a search and its replacement. Empty lines around both are context, which may be padding.
func hunkOf(search, replace string) *hunk {
	before, after := slices.Collect(strings.Lines(search)), slices.Collect(strings.Lines(replace))
	head, tail, most := 0, 0, min(len(before), len(after))
	for head < most && before[head] == after[head] && blank(before[head]) {
		head++
	}
	for head+tail < most && before[len(before)-1-tail] == after[len(after)-1-tail] && blank(before[len(before)-1-tail]) {
		tail++
	}
	h := &hunk{}
	add := func(mark byte, lines []string) {
		for _, line := range lines {
			h.lines = append(h.lines, hunkLine{mark, strings.TrimSuffix(line, "\n")})
		}
	}
	add(' ', before[:head])
	add('-', before[head:len(before)-tail])
	add('+', after[head:len(after)-tail])
	add(' ', before[len(before)-tail:])
	return h
}
