package model

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"autonomic/activities/mouth/validator"
	"autonomic/activities/muscle/patch"
)

// Form is what an answer must be.
type Form struct {
	// Instruction tells the model.
	Instruction string
	// Schema lets a server hold the model to it.
	Schema json.RawMessage
	// Read takes what was asked for out of an answer. Its error is worded for the model.
	Read func(answer string) (string, error)
}

// Text takes an answer as it is.
func Text() Form { return Form{Read: func(answer string) (string, error) { return answer, nil }} }

// Patch takes an edit in any form that package patch reads.
func Patch() Form {
	return Form{
		Instruction: "Answer with edits to files, each in this form:\n\npath/of/file\n<<<<<<< SEARCH\nthe exact lines to change\n=======\nthe new lines\n>>>>>>> REPLACE\n\n" +
			"An empty SEARCH part creates a file. A unified diff will do too.",
		Read: func(answer string) (string, error) { return answer, patch.Parse(answer) },
	}
}

// Code takes one script. The validator judges it where it is run.
func Code(language string) Form {
	return Form{
		Instruction: fmt.Sprintf("Answer with %s code in one fenced block, and nothing else. It runs as it is, with no terminal.", language),
		Read:        func(answer string) (string, error) { return readCode(answer, language) },
	}
}

// JSON takes one value, which must match the schema if there is one.
func JSON(schema json.RawMessage) (Form, error) {
	form := Form{Instruction: "Answer with one JSON value, and nothing else.", Schema: schema}
	var parsed jsonschema.Schema
	if schema != nil {
		// A server may constrain the model with the schema, but does not show it.
		form.Instruction += " It must match this JSON Schema:\n" + string(schema)
		if err := json.Unmarshal(schema, &parsed); err != nil {
			return form, err
		}
	}
	resolved, err := parsed.Resolve(nil)
	form.Read = func(answer string) (string, error) {
		text := findJSON(answer)
		var value any
		if err := json.Unmarshal([]byte(text), &value); err != nil {
			return "", fmt.Errorf("it is not one JSON value: %w", err)
		} else if err := resolved.Validate(value); err != nil {
			return "", fmt.Errorf("it does not match the schema: %w", err)
		}
		return text, nil
	}
	return form, err
}

var jsonStart = regexp.MustCompile(`(?m)\{|^\[|\[\s*["{\[]`)

// findJSON takes all from the first bracket to the last, so that no part of a broken value passes for a whole one.
func findJSON(answer string) string {
	answer = strings.TrimSpace(answer)
	if json.Valid([]byte(answer)) {
		return answer
	}
	if found := blocks(answer); len(found) == 1 && json.Valid([]byte(found[0].body)) {
		return strings.TrimSpace(found[0].body)
	}
	start := jsonStart.FindStringIndex(answer)
	if start == nil {
		return answer
	}
	answer = answer[start[0]:]
	if end := strings.LastIndexByte(answer, map[byte]byte{'{': '}', '[': ']'}[answer[0]]); end > 0 {
		return answer[:end+1]
	}
	return answer
}

// quotesLines matches the start of a here-document or long string, in which a fence is data.
var quotesLines = regexp.MustCompile(`<<-?\s*['"\\]?\w|"""|'''`)

func readCode(answer, language string) (string, error) {
	found := blocks(answer)
	if len(found) == 0 || quotesLines.MatchString(answer[:found[0].start]) {
		found = []block{{body: answer}}
	} else if len(found) > 1 {
		found = slices.DeleteFunc(found, func(b block) bool {
			named, err := validator.Language(b.tag)
			return err != nil || named != language
		})
	}
	if len(found) != 1 {
		return "", fmt.Errorf("it must hold exactly one block of %s code", language)
	}
	code := strings.TrimSpace(strings.ReplaceAll(found[0].body, "\r\n", "\n"))
	if quoted := inlineCode.FindStringSubmatch(code); quoted != nil {
		code = quoted[1]
	}
	if language == "bash" && !strings.Contains(code, "\n") {
		code = strings.TrimPrefix(code, "$ ")
	}
	if code == "" {
		return "", errors.New("it holds no code")
	}
	return code, nil
}

var inlineCode = regexp.MustCompile("^`+([^`\n]*)`+$")

type block struct {
	tag, body string
	start     int
}

var fenceLine = regexp.MustCompile("^\\s*(```+|~~~+)\\s*([^`\\s]*)[^`]*$")

// blocks lists the outermost fenced blocks. One that is never closed runs to the end.
func blocks(text string) (found []block) {
	var fence string
	var depth, offset, bodyStart int
	for line := range strings.Lines(text) {
		match := fenceLine.FindStringSubmatch(line)
		switch {
		case match == nil:
		case depth == 0:
			fence, depth, bodyStart = match[1], 1, offset+len(line)
			found = append(found, block{tag: match[2], body: text[bodyStart:], start: offset})
		case !strings.HasPrefix(match[1], fence):
		case match[2] != "":
			depth++
		default:
			if depth--; depth == 0 {
				found[len(found)-1].body = text[bodyStart:offset]
			}
		}
		offset += len(line)
	}
	return found
}

var (
	openedThought = regexp.MustCompile(`(?s)^\s*<(?:think|thinking)>.*?(?:</(?:think|thinking)>\s*|$)`)
	// Some chat templates write the opening tag themselves.
	closedThought = regexp.MustCompile(`(?m)^</think>$\s*`)
)

func withoutReasoning(text string) string {
	if thought := openedThought.FindStringIndex(text); thought != nil {
		return text[thought[1]:]
	}
	if end := closedThought.FindStringIndex(text); end != nil && !strings.Contains(text[:end[0]], "<think>") {
		return text[end[1]:]
	}
	return text
}
