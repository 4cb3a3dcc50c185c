package model

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// An agent's tools.
const (
	Read   = "read"
	Search = "search"
	Edit   = "edit"
	Run    = "run"
	Recall = "recall"
	Finish = "finish"
)

// Tools lists what an agent may call. Recall is there only for one that has memory.
func Tools(memory bool) []Tool {
	tools := []Tool{
		tool(Read, "Show a text file, or list a folder.", "path", "From the workspace's root.", "start_line", "The first line to show."),
		tool(Search, "Find the lines of files that match.", "pattern", "A regular expression.", "path", "A folder or glob to keep to."),
		tool(Edit, "Change a file. Give search and replace to change one place, or content to write the whole file.",
			"path", "From the workspace's root.", "search", "Exact text that occurs once in the file.",
			"replace", "The text to put in its place.", "content", "The whole file."),
		tool(Run, "Run a Bash command in the workspace. Each has a new shell.", "command", "The command."),
		tool(Finish, "End the work.", "summary", "What you did, or the answer."),
	}
	if memory {
		tools = append(tools, tool(Recall, "Look up facts that earlier runs have stored.", "task", "What you want to know about."))
	}
	return tools
}

// tool describes a tool by its parameters' names and meanings in turn. The first is required.
func tool(name, description string, parameters ...string) Tool {
	properties := map[string]any{}
	for pair := range slices.Chunk(parameters, 2) {
		kind := "string"
		if strings.HasSuffix(pair[0], "_line") {
			kind = "integer"
		}
		properties[pair[0]] = map[string]any{"type": kind, "description": pair[1]}
	}
	return Tool{name, description, map[string]any{"type": "object", "properties": properties, "required": parameters[:1]}}
}

// otherNames are what models that were trained on other tools call our arguments.
var otherNames = map[string][]string{
	"path":    {"file", "file_path", "filename"},
	"pattern": {"query", "regex"},
	"search":  {"old", "old_string", "old_str", "old_text"},
	"replace": {"new", "new_string", "new_str", "new_text"},
	"command": {"cmd"},
	"summary": {"text", "answer", "result", "message"},
	"task":    {"query"},
}

// Arguments are those of one call.
type Arguments map[string]any

// Parse reads a call's arguments.
func (c Call) Parse() (arguments Arguments, err error) {
	if err := json.Unmarshal([]byte(cmp.Or(strings.TrimSpace(c.Arguments), "{}")), &arguments); err != nil {
		return nil, fmt.Errorf("the arguments are not a JSON object: %w", err)
	}
	return arguments, nil
}

// Text returns an argument, and whether it was given.
func (a Arguments) Text(name string) (string, bool) {
	for _, spelling := range append([]string{name}, otherNames[name]...) {
		switch value := a[spelling].(type) {
		case string:
			return value, true
		case float64:
			return strconv.FormatFloat(value, 'f', -1, 64), true
		}
	}
	return "", false
}

// Need returns an argument that must not be empty.
func (a Arguments) Need(name string) (string, error) {
	if text, _ := a.Text(name); strings.TrimSpace(text) != "" {
		return text, nil
	}
	return "", fmt.Errorf("the argument %q is missing; give it as a string", name)
}

var callTags = regexp.MustCompile(`(?s)<tool_call>(.*?)</tool_call>`)

// Settle makes a reply's calls ready to be run and answered. Where a server has passed a model's
// calls on as text, it reads them from there.
func (r *Reply) Settle(turn int) {
	if r.Cut {
		r.Calls = nil
		return
	}
	if len(r.Calls) == 0 {
		if r.Calls = callsIn(r.Text); r.Calls != nil {
			r.Text = ""
		}
	}
	seen := map[string]bool{"": true}
	for i := range r.Calls {
		if seen[r.Calls[i].ID] {
			r.Calls[i].ID = fmt.Sprintf("c%05d%03d", turn, i) // some chat templates insist on nine characters
		}
		seen[r.Calls[i].ID] = true
	}
}

// callsIn reads calls that are tagged as such, or are the whole of the text.
func callsIn(text string) (calls []Call) {
	candidates := []string{text}
	if tagged := callTags.FindAllStringSubmatch(text, maxCalls); tagged != nil {
		candidates = nil
		for _, match := range tagged {
			candidates = append(candidates, match[1])
		}
	} else if found := blocks(text); len(found) == 1 && strings.TrimSpace(text[:found[0].start]) == "" {
		candidates = []string{found[0].body}
	}
	for _, candidate := range candidates {
		var call struct {
			Name      string
			Arguments arguments
		}
		if json.Unmarshal([]byte(candidate), &call) == nil && call.Name != "" && call.Arguments != "" {
			calls = append(calls, Call{Name: call.Name, Arguments: string(call.Arguments)})
		}
	}
	return calls
}
