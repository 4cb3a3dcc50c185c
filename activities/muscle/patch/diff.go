package patch

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

const nowhere = "/dev/null"

// envelope reads a line such as "*** Update File: main.go", the form that some models are trained on.
func envelope(line string) (verb, name string) {
	rest, ok := strings.CutPrefix(line, "*** ")
	verb, name, _ = strings.Cut(strings.TrimSpace(rest), ":")
	if !ok || !slices.Contains([]string{"Begin Patch", "End Patch", "Update File", "Add File", "Delete File", "Move to", "End of File"}, verb) {
		return "", ""
	}
	return verb, strings.TrimSpace(name)
}

func isHunkHeader(line string) bool {
	return line == "@@" || strings.HasPrefix(line, "@@ ") || strings.HasPrefix(line, "@@-")
}

// startsDiff reports whether a file's header starts at line i. Inside a hunk, "--- x" and "+++ y"
// could also be a changed SQL comment, so there more is asked of them.
func (p *parser) startsDiff(i int, inHunk bool) bool {
	line := p.line(i)
	if verb, _ := envelope(line); strings.HasSuffix(verb, " File") && verb != "End of File" || strings.HasPrefix(line, "diff --git ") {
		return true
	}
	if !strings.HasPrefix(line, "--- ") || !strings.HasPrefix(p.line(i+1), "+++ ") {
		return false
	}
	from, to := headerPath(line[4:]), headerPath(p.line(i + 1)[4:])
	return !inHunk || isHunkHeader(p.line(i+2)) || from == nowhere || to == nowhere ||
		likelyPath(to) != "" && strings.TrimPrefix(from, "a/") == strings.TrimPrefix(to, "b/")
}

func (p *parser) readDiff() error {
	start, e := p.at, &edit{}
	verb, name := envelope(p.line(p.at))
	if verb != "" {
		e.paths, e.action = []string{name}, map[string]action{"Add File": create, "Delete File": remove}[verb]
		p.at++
		if next, target := envelope(p.line(p.at)); next == "Move to" {
			e.moveTo = target
			p.at++
		}
	} else if err := p.readHeader(e); err != nil {
		return err
	}
	p.readHunks(e)
	if len(e.paths) == 0 || e.paths[0] == "" || e.paths[0] == nowhere {
		p.at = start
		return p.errorf("this header names no file; write --- a/PATH and +++ b/PATH")
	}
	if e.action == modify && len(e.hunks) == 0 && e.moveTo == "" && e.executable == nil {
		if isSearchMarker(p.line(p.at)) {
			p.named = e.paths[0]
			return nil
		}
		return p.errorf("the diff of %s has no line that starts with + or -; send the changed lines", e.paths[0])
	}
	p.add(e)
	return nil
}

// readHeader reads git's lines about a file, and the --- and +++ pair.
func (p *parser) readHeader(e *edit) error {
	if names, git := strings.CutPrefix(p.line(p.at), "diff --git "); git {
		middle := len(names) / 2 // both names are the same, unless other lines say otherwise
		if from, to, ok := strings.Cut(names, " "); ok && !strings.Contains(to, " ") {
			middle = len(from)
		}
		e.paths = candidates(headerPath(names[:middle]), headerPath(names[middle:]))
		for p.at++; ; p.at++ {
			if known, err := p.readGitLine(e); err != nil {
				return err
			} else if !known {
				break
			}
		}
	}
	if strings.HasPrefix(p.line(p.at), "--- ") && strings.HasPrefix(p.line(p.at+1), "+++ ") {
		from, to := headerPath(p.line(p.at)[4:]), headerPath(p.line(p.at + 1)[4:])
		p.at += 2
		if e.moveTo == "" {
			e.paths = candidates(from, to)
		}
		if from == nowhere {
			e.action = create
		} else if to == nowhere {
			e.action = remove
		}
	}
	return nil
}

func (p *parser) readGitLine(e *edit) (known bool, err error) {
	line, value := p.line(p.at), ""
	starts := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) (found bool) {
			value, found = strings.CutPrefix(line, prefix)
			return found
		})
	}
	switch {
	case starts("GIT binary patch", "Binary files "):
		return false, p.errorf("a patch cannot change a binary file; use a command")
	case starts("index ", "new file mode ", "new mode ", "old mode ", "deleted file mode ") && (strings.HasSuffix(line, " 120000") || strings.HasSuffix(line, " 160000")):
		return false, p.errorf("a patch cannot change a symbolic link or a submodule; use a command")
	case starts("new file mode ", "new mode "):
		e.executable = new(strings.HasSuffix(value, "755"))
		if starts("new file") {
			e.action = create
		}
	case starts("deleted file mode "):
		e.action = remove
	case starts("rename from ", "copy from "):
		e.paths, e.keepSource = []string{headerPath(value)}, strings.HasPrefix(line, "copy")
	case starts("rename to ", "copy to "):
		e.moveTo = headerPath(value)
	default:
		return starts("index ", "old mode ", "similarity index ", "dissimilarity index "), nil
	}
	return true, nil
}

// headerPath takes the path out of a header: without its date, and without git's quoting.
func headerPath(text string) string {
	text, _, _ = strings.Cut(strings.TrimSpace(text), "\t")
	if unquoted, err := strconv.Unquote(text); err == nil {
		return unquoted
	}
	if text == "a"+nowhere || text == "b"+nowhere || text == nowhere[1:] {
		return nowhere
	}
	return text
}

// candidates lists what a pair of header paths could mean.
func candidates(from, to string) []string {
	bareFrom, bareTo := strings.TrimPrefix(from, "a/"), strings.TrimPrefix(to, "b/")
	_, innerFrom, _ := strings.Cut(from, "/")
	_, innerTo, _ := strings.Cut(to, "/")
	switch {
	case from == nowhere:
		return []string{bareTo}
	case to == nowhere:
		return []string{bareFrom, from}
	case from == to:
		return []string{to, strings.TrimPrefix(bareFrom, "b/")}
	case bareFrom == bareTo:
		return []string{bareTo}
	case innerFrom == innerTo && innerTo != "": // diff -ru old new
		return []string{innerTo, bareTo, bareFrom}
	}
	return []string{bareTo, bareFrom} // diff -u main.go.orig main.go
}

// readBareHunks reads hunks that follow a path, or prose, in place of a header.
func (p *parser) readBareHunks() error {
	start, e := p.at, &edit{paths: p.meant()}
	if !isHunkHeader(p.line(p.at)) {
		p.at++
		return nil
	}
	if p.readHunks(e); e.paths == nil {
		p.at = start
		return p.errorf("this hunk names no file; put --- a/PATH and +++ b/PATH before it")
	}
	if len(e.hunks) > 0 {
		p.add(e)
	}
	return nil
}

func (p *parser) readHunks(e *edit) {
	for first := true; p.at < len(p.lines); first = false {
		h, counts := &hunk{}, [2]int{-1, -1}
		line := p.line(p.at)
		switch match := patterns().hunk.FindStringSubmatch(line); {
		case match != nil:
			h.numbered, h.heading = true, strings.TrimSpace(match[4])
			h.start, _ = strconv.Atoi(match[1])
			counts[0], _ = strconv.Atoi(cmp.Or(match[2], "1"))
			counts[1], _ = strconv.Atoi(cmp.Or(match[3], "1"))
			p.at++
		case isHunkHeader(line) || line == "...": // dots stand for lines left out
			h.heading = strings.Trim(line, "@. ")
			p.at++
		case !first || e.action == remove && !strings.HasPrefix(line, "-"):
			return
		}
		p.readBody(h, counts)
		if verb, _ := envelope(p.line(p.at)); verb == "End of File" {
			h.atEnd = true
			p.at++
		}
		if slices.ContainsFunc(h.lines, func(l hunkLine) bool { return l.mark != ' ' }) {
			e.hunks = append(e.hunks, h)
		}
	}
}

// readBody reads a hunk's lines. Models miscount, so the header's counts are believed only where
// they tell a mail's signature, or a bullet, from a removed line.
func (p *parser) readBody(h *hunk, counts [2]int) {
	end, lastChange := p.at, -1
	for ; end < len(p.lines) && !p.endsBody(end); end++ {
		if isChange(p.line(end)) {
			lastChange = end
		}
	}
	bare := 0 // empty lines at the end, which only set the hunk apart from what follows
lines:
	for ; p.at < end; p.at++ {
		line, mark := p.lines[p.at], byte(' ')
		if complete := counts == [2]int{-bare, -bare}; p.at > lastChange && !p.closes(end) && bare > 0 && complete && strings.HasPrefix(line, "-") {
			break // a list in the prose
		}
		switch {
		case p.line(p.at) == "":
			bare++
		case line == "-- " && counts == [2]int{}:
			break lines
		case line[0] == '\\' && len(h.lines) > 0 && strings.HasPrefix(line, `\ `):
			last := h.lines[len(h.lines)-1].mark
			h.oldOpen, h.newOpen = h.oldOpen || last != '+', h.newOpen || last != '-'
			continue
		case line[0] == ' ' || line[0] == '+' || line[0] == '-':
			line, mark, bare = line[1:], line[0], 0
		case p.at < lastChange || p.closes(end) || isHunkHeader(p.line(end)) && bare == 0: // context that has lost its space
			bare = 0
		default: // prose
			break lines
		}
		h.lines = append(h.lines, hunkLine{mark, line})
		if mark != '+' {
			counts[0]--
		}
		if mark != '-' {
			counts[1]--
		}
	}
	h.lines = h.lines[:len(h.lines)-bare]
}

func (p *parser) endsBody(i int) bool {
	line := p.line(i)
	verb, _ := envelope(line)
	marker, _ := fenceOf(line)
	return verb != "" || isHunkHeader(line) || line == "..." || p.startsDiff(i, true) || p.closes(i) ||
		p.fence == "" && marker != "" && indentOf(line) == "" ||
		strings.HasPrefix(line, "<") && isSearchMarker(line) || strings.HasPrefix(line, "Binary files ") ||
		strings.HasPrefix(line, "diff -") || strings.HasPrefix(line, "Index: ") ||
		strings.HasPrefix(line, "From ") && strings.HasSuffix(line, " Mon Sep 17 00:00:00 2001")
}

// isChange tells an added or removed line from a bullet or a rule in the prose after a diff.
func isChange(line string) bool {
	if rest, removed := strings.CutPrefix(line, "-"); removed {
		bullet := len(rest) > 1 && rest[0] == ' ' && rest[1] != ' '
		return !bullet && strings.Trim(rest, "- ") != ""
	}
	return strings.HasPrefix(line, "+")
}
