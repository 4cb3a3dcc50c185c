package patch

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

const byteOrderMark = "\ufeff"

const formats = "write a unified diff (--- a/PATH, +++ b/PATH, @@), or a file's path followed by a block of " +
	"<<<<<<< SEARCH, =======, >>>>>>> REPLACE, or a file's path followed by its whole content in a code fence"

// parser walks a model's answer once, and takes from it whatever is an edit.
type parser struct {
	lines []string // without "\n"
	at    int
	edits []*edit
	reads int // bounds the search for the ends of fences

	fence string   // the marker that opened the fence that the parser is in
	named string   // the path on the line just read, if it held nothing else
	word  string   // that line, if it was one word, such as `configure`, which may be a path or prose
	last  []string // the paths of the latest edit, which further blocks may leave out
	// afterMarkdown is set while a bare fence could be the rest of the whole file just read.
	afterMarkdown string
}

func parse(text string) ([]*edit, error) {
	if len(text) > MaxPatchBytes {
		return nil, invalidf("the patch is larger than the limit of %d MiB; split it", MaxPatchBytes>>20)
	}
	text = strings.TrimPrefix(text, byteOrderMark)
	if strings.Count(text, "\r\n") == strings.Count(text, "\n") {
		text = strings.ReplaceAll(text, "\r\n", "\n")
	}
	if rest, thinking := strings.CutPrefix(strings.TrimSpace(text), "<think>"); thinking {
		_, text, _ = strings.Cut(rest, "</think>") // drafts in there are not the answer
	}
	p := &parser{lines: strings.Split(strings.TrimSuffix(text, "\n"), "\n")}
	for p.at < len(p.lines) {
		if err := p.next(); err != nil {
			return nil, err
		}
		if p.reads > 100*len(p.lines)+10_000 {
			return nil, p.errorf("too many code fences are left open; close each one")
		}
	}
	if len(p.edits) == 0 {
		return nil, invalid("the text holds no edit that names its file; " + formats)
	}
	return p.edits, nil
}

func (p *parser) next() error {
	line := p.line(p.at)
	switch marker, info := fenceOf(line); {
	case p.startsDiff(p.at, false):
		return p.readDiff()
	case strings.HasPrefix(line, "@@"):
		return p.readBareHunks()
	case isSearchMarker(line):
		return p.readSearch()
	case isReplaceMarker(line):
		return p.errorf("this REPLACE marker has no <<<<<<< SEARCH line before it")
	case strings.HasPrefix(line, "Binary files ") && strings.HasSuffix(line, " differ"):
		return p.errorf("a patch cannot change a binary file; use a command")
	case marker != "" && p.closes(p.at):
		p.fence, p.named, p.word = "", "", ""
	case marker != "" && p.fence == "":
		return p.openFence(marker, info)
	case !blank(line):
		p.named, p.word = pathOn(line), loneWord(line)
	}
	p.at++
	return nil
}

// line gives a line without its carriage return, or "" past the end.
func (p *parser) line(i int) string {
	if p.reads++; i >= len(p.lines) {
		return ""
	}
	return strings.TrimSuffix(p.lines[i], "\r")
}

func (p *parser) errorf(format string, args ...any) error {
	return invalidf("line %d of the patch: "+format, append([]any{min(p.at+1, len(p.lines))}, args...)...)
}

func (p *parser) add(e *edit) {
	p.edits, p.last, p.named, p.word, p.afterMarkdown = append(p.edits, e), e.paths, "", "", ""
}

// meant lists the paths that an edit with no header of its own could be for, likeliest first.
func (p *parser) meant() []string {
	switch {
	case p.named != "":
		return []string{p.named}
	case p.word != "":
		return append([]string{p.word}, p.last[:min(len(p.last), 3)]...)
	}
	return p.last
}

// fenceOf splits a line that opens or closes a code fence.
func fenceOf(line string) (marker, info string) {
	line = strings.TrimSpace(line)
	if !strings.HasPrefix(line, "```") && !strings.HasPrefix(line, "~~~") {
		return "", ""
	}
	info = strings.TrimLeft(line, line[:1])
	if strings.Contains(info, "```") {
		return "", ""
	}
	return line[:len(line)-len(info)], strings.TrimSpace(info)
}

// closes reports whether a line ends the open fence. An indented one is content, such as a diff's context.
func (p *parser) closes(i int) bool {
	marker, info := fenceOf(p.line(i))
	return p.fence != "" && info == "" && strings.HasPrefix(marker, p.fence) && indentOf(p.line(i)) == ""
}

func (p *parser) openFence(marker, info string) error {
	if p.afterMarkdown != "" && info == "" && p.named == "" {
		return p.errorf("it is unclear where the content of %s ends, as it may hold fences of its own; wrap it in four backquotes", p.afterMarkdown)
	}
	p.fence = marker
	p.outdent()
	opening := p.at
	p.at++
	name := p.named
	if inInfo := pathInInfo(info); inInfo != "" {
		name = inInfo
	}
	end := p.fenceEnd()
	first := p.at
	for first < end && blank(p.line(first)) {
		first++
	}
	if inComment := pathInComment(p.line(first)); name == "" {
		name = inComment
	}
	p.named = name
	if name == "" || p.holdsEdits(first, end, info) && !slices.Contains([]string{".diff", ".patch"}, path.Ext(name)) {
		return nil
	}
	if end == len(p.lines) {
		p.at = opening
		return p.errorf("the fence with the content of %s is never closed, so it may be cut off; send it whole", name)
	}
	if pathInComment(p.line(first)) == name && patterns().label.MatchString(strings.TrimLeft(p.line(first), commentMarks)) {
		p.at = first + 1
	}
	p.add(&edit{action: overwrite, paths: []string{name}, content: p.join(p.at, end), quoted: true})
	if slices.Contains([]string{".md", ".mdx", ".markdown"}, strings.ToLower(path.Ext(name))) && len(marker) == 3 {
		p.afterMarkdown = name
	}
	p.at, p.fence = end+1, ""
	return nil
}

// outdent moves a fence that is indented, as in a numbered list, to the margin.
func (p *parser) outdent() {
	indent := indentOf(p.lines[p.at])
	for i := p.at + 1; indent != "" && i < len(p.lines); i++ {
		if p.lines[i] = strings.TrimPrefix(p.lines[i], indent); p.closes(i) {
			return
		}
	}
}

// fenceEnd finds the line that closes the open fence, passing over fences inside it that name a language.
func (p *parser) fenceEnd() int {
	depth := 0
	for i := p.at; i < len(p.lines); i++ {
		marker, info := fenceOf(p.line(i))
		switch {
		case p.closes(i) && depth == 0:
			return i
		case p.closes(i):
			depth--
		case marker == p.fence && info != "" && indentOf(p.line(i)) == "":
			depth++
		}
	}
	return len(p.lines)
}

// holdsEdits tells a fence of diffs or search blocks from one that is a file's content.
func (p *parser) holdsEdits(first, end int, info string) bool {
	for i := first; i < end; i++ {
		if line := p.line(i); isSearchMarker(line) || isReplaceMarker(line) || i < first+3 && (p.startsDiff(i, false) || isHunkHeader(line)) {
			return true
		}
	}
	if language, _, _ := strings.Cut(strings.ToLower(info), " "); p.named != "" && (language == "diff" || language == "patch") {
		p.lines[p.at-1] = "@@" // the lines of a hunk, with no header at all
		p.at--
		return true
	}
	return false
}

func (p *parser) join(from, to int) string {
	if from >= to {
		return ""
	}
	return strings.Join(p.lines[from:to], "\n") + "\n"
}

// isMarker reports whether a line is a run of five or more of one character, and then the word.
func isMarker(line, character, word string) bool {
	line = strings.TrimSpace(line)
	rest := strings.TrimLeft(line, character)
	return len(line)-len(rest) >= 5 && strings.EqualFold(strings.Trim(rest, " >"), word)
}

func isSearchMarker(line string) bool {
	return isMarker(line, "<", "SEARCH") || isMarker(line, "-", "SEARCH")
}

func isReplaceMarker(line string) bool {
	return isMarker(line, ">", "REPLACE") || isMarker(line, "+", "REPLACE")
}

func (p *parser) readSearch() error {
	paths := p.meant()
	if paths == nil {
		return p.errorf("this SEARCH block names no file; put the file's path alone on the line before it")
	}
	var dividers []int
	end := p.at + 1
	for ; end < len(p.lines) && !isReplaceMarker(p.line(end)) && !isSearchMarker(p.line(end)); end++ {
		if isMarker(p.line(end), "=", "") {
			dividers = append(dividers, end)
		}
	}
	if len(dividers) > 1 { // the others underline headings
		dividers = slices.DeleteFunc(dividers, func(i int) bool { return strings.TrimSpace(p.line(i)) != "=======" })
	}
	switch {
	case !isReplaceMarker(p.line(end)):
		return p.errorf("this SEARCH block has no >>>>>>> REPLACE line, so it may be cut off; send it whole")
	case len(dividers) != 1:
		return p.errorf("this SEARCH block must have exactly one ======= line; if the file has such lines itself, use a unified diff")
	}
	search := p.join(p.at+1, dividers[0])
	if blank(search) {
		paths = paths[:1] // it is to be created
	}
	p.add(&edit{action: substitute, paths: paths, search: search, content: p.join(dividers[0]+1, end), quoted: true})
	p.at = end + 1
	return nil
}

const commentMarks = "/#-;*<! \t"

var patterns = sync.OnceValue(func() (p struct{ label, sentence, attribute, hunk, elision *regexp.Regexp }) {
	p.label = regexp.MustCompile(`(?i)^(?:(?:new|updated|modified|create) )?(?:file ?name|file ?path|file|path)\W{0,2}:[\s*]*`)
	p.sentence = regexp.MustCompile("(?i)\\b(?:updated|corrected|fixed|complete|full|entire|whole|new|create)(?: version of| contents? of)?(?: the)?(?: file)? \\**`([^`]+)`\\**(?: file)?:$")
	p.attribute = regexp.MustCompile(`(?i)\b(?:title|file|filename|path|name)=(?:"([^"]+)"|(\S+))`)
	p.hunk = regexp.MustCompile(`^@@+\s*-(\d{1,9})(?:,(\d{1,9}))?\s+\+\d+(?:,(\d{1,9}))?\s*(?:@@+\s*(.*))?$`)
	p.elision = regexp.MustCompile(`(?i)^\W*(?:\.\.\.|…).*\b(?:existing|rest|remaining|unchanged|same|other|previous|omitted)\b` +
		`|^\s*(?://|#|/\*|<!--|--)\W*(?:(?:the )?rest of (?:the )?(?:file|code)|(?:existing|remaining|other|previous) \w+ (?:here|remains?|unchanged|\.\.\.))` +
		`|^\s*(?://|#|/\*|<!--)\s*(?:\.\.\.|…)\W*$`)
	return p
})

// pathOn gives the path on a line that only names a file, however it is decorated.
func pathOn(line string) string {
	if line = strings.TrimSpace(line); len(line) > 1000 {
		return ""
	}
	if match := patterns().sentence.FindStringSubmatch(line); match != nil {
		return likelyPath(match[1])
	}
	for _, bullet := range []string{"#", "=", "-", "/", "0123456789."} {
		if rest := strings.TrimLeft(line, bullet); strings.HasPrefix(rest, " ") {
			line = strings.TrimRight(rest, "=- ")
		}
	}
	line = strings.TrimLeft(line, "* ")
	label := patterns().label.FindString(line)
	name := strings.Trim(line[len(label):], "*`\"': ")
	if quoted := strings.Contains(line, "`"+name+"`"); label != "" && (quoted || !strings.Contains(name, " ")) {
		return name
	} else if quoted && likelyPath(strings.ReplaceAll(name, " ", "_")) != "" {
		return name
	}
	return likelyPath(name)
}

func loneWord(line string) string {
	word := strings.Trim(line, "*` \t")
	if strings.ContainsFunc(word, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '_' && r != '-' }) || strings.Trim(word, "-") == "" {
		return ""
	}
	return word
}

// likelyPath gives word back if it looks like a file's name and not like prose or code.
func likelyPath(word string) string {
	base := path.Base(word)
	switch {
	case word == "" || strings.ContainsAny(word, " \t{}<>|;,=`\"'*?:!") || strings.HasSuffix(word, "/") || strings.HasSuffix(word, ")") || strings.HasSuffix(word, "."):
		return ""
	case strings.Trim(path.Ext(base), ".0123456789") != "" || strings.Contains(word, "/"):
		return word
	case slices.Contains([]string{"Makefile", "Dockerfile", "Containerfile", "Gemfile", "Rakefile", "Procfile", "Justfile", "Pipfile", "LICENSE", "README", "VERSION", "CODEOWNERS"}, base):
		return word
	}
	return ""
}

// pathInInfo reads the path after a fence's marker, as in "go main.go", "go:main.go" or `go title="main.go"`.
func pathInInfo(info string) string {
	if match := patterns().attribute.FindStringSubmatch(info); match != nil {
		return match[1] + match[2]
	}
	words := strings.FieldsFunc(info, func(r rune) bool { return r == ' ' || r == ':' })
	if len(words) == 0 || len(words) == 1 && !strings.ContainsAny(info, "./") {
		return "" // a language, even if it is called Dockerfile
	}
	return likelyPath(words[len(words)-1])
}

// pathInComment reads a first line such as "// File: main.go" or "# src/app.py".
func pathInComment(line string) string {
	text := strings.TrimLeft(line, commentMarks)
	if marks := strings.TrimSpace(line[:len(line)-len(text)]); !slices.Contains([]string{"//", "#", "--", "/*", "<!--", ";"}, marks) {
		return ""
	}
	text = strings.TrimRight(text, "*/-> ")
	return likelyPath(text[len(patterns().label.FindString(text)):])
}
