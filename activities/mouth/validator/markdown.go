package validator

import (
	"strings"
)

// CheckMarkdown judges the code blocks of a message that is about to be sent.
// A block may be an excerpt or a log, so it need not parse; prose and inline
// code are not judged. A block with no language is read as Bash.
func (v *Validator) CheckMarkdown(message string) Verdict {
	c := newChecker(nil)
	c.rules, c.waived = v.rules, v.off|ruleSyntax|ruleDynamic
	c.source = &source{text: message}
	c.outermost = c.source
	if len(message) > MaxSize {
		c.report(ruleLimit, "the message is larger than %d MiB", MaxSize>>20)
	}
	for offset := 0; len(c.findings) == 0; {
		block, ok := nextBlock(message, offset)
		if !ok {
			break
		}
		c.source.at, offset = block.start, block.end
		c.codeBlock(block)
	}
	return firstOf(c.findings)
}

type codeBlock struct {
	tag, body  string
	start, end int
}

func (c *checker) codeBlock(block codeBlock) {
	lang, err := Language(block.tag)
	if oneOf(strings.ToLower(block.tag), "console terminal shell-session shellsession sh-session") {
		lang, err = bash, nil
	}
	if err != nil {
		return
	}
	const label = "a code block"
	if lang != bash {
		c.code(lang, label, text(block.body), nil, value{})
		return
	}
	var script strings.Builder
	for line := range strings.Lines(block.body) {
		script.WriteString(strings.TrimPrefix(strings.TrimLeft(line, " \t>"), "$ "))
	}
	c.shellCode(label, text(script.String()), nil, value{})
	// A reader can paste any one line, whatever stopped the parser before it.
	if _, err := parseShell(script.String()); err != nil {
		for line := range strings.Lines(script.String()) {
			c.shellCode(label, text(line), nil, value{})
		}
	}
}

// nextBlock finds the next fenced block. As in Slack, a fence of backticks may
// open or close anywhere in a line; an open one runs to the end of the message.
func nextBlock(message string, offset int) (codeBlock, bool) {
	start := offset
	for !strings.HasPrefix(message[start:], "```") && !strings.HasPrefix(message[start:], "~~~") {
		next := strings.IndexAny(message[min(start+1, len(message)):], "`~")
		if next < 0 {
			return codeBlock{}, false
		}
		start += next + 1
	}
	rest := strings.TrimLeft(message[start:], message[start:start+1])
	fence := message[start : len(message)-len(rest)]
	body, after, closed := strings.Cut(rest, fence)
	if !closed && fence[0] == '~' {
		// Compilers underline with tildes: fences after these must still be found.
		after = rest
	}
	block := codeBlock{body: body, start: start, end: len(message) - len(after)}
	if first, others, ok := strings.Cut(body, "\n"); ok {
		words := strings.Fields(first)
		if len(words) == 0 {
			block.body = others
		} else if _, err := Language(words[0]); len(words) == 1 || err == nil && strings.ContainsAny(words[1], "={") {
			block.tag, block.body = strings.Trim(words[0], "{.}"), others
		}
	}
	return block, true
}
