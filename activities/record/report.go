package record

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// ReportedOutput is the most of one stream that a report holds: its end. `logs` has all of it.
const ReportedOutput = 1 << 20

// Report is a run's status, as --json prints it.
type Report struct {
	Run       string                `json:"run"`
	Workflow  string                `json:"workflow"`
	State     State                 `json:"state"`
	Error     string                `json:"error,omitempty"`
	File      string                `json:"file"`
	Workspace string                `json:"workspace"`
	Started   time.Time             `json:"started"`
	Ended     time.Time             `json:"ended,omitzero"`
	Nodes     map[string]NodeReport `json:"nodes"`
	Waiting   []*Request            `json:"waiting,omitempty"`
	Outputs   map[string]any        `json:"outputs,omitempty"`
	Usage     Usage                 `json:"usage,omitzero"`
	Notes     []string              `json:"notes,omitempty"`
}

// NodeReport is one node of a Report. Inside a loop it is that of the latest pass.
type NodeReport struct {
	State    State  `json:"state"`
	ExitCode *int   `json:"exit_code"`
	Stdout   string `json:"stdout"`
	Stderr   string `json:"stderr"`
	Error    string `json:"error"`
	// Cut is set when Stdout or Stderr is only the end of the stream.
	Cut      bool           `json:"cut,omitempty"`
	Sandbox  string         `json:"sandbox,omitempty"`
	Attempts int            `json:"attempts,omitempty"`
	Seconds  float64        `json:"seconds,omitempty"`
	Results  map[string]any `json:"results,omitempty"`
	Usage    Usage          `json:"usage,omitzero"`
	Notes    []string       `json:"notes,omitempty"`
}

// Line is one node as a listing shows it.
type Line struct {
	ID, Key string
	Node
}

// Lines lists the nodes in file order, each followed by those inside it. A loop shows its latest pass.
func (v *View) Lines() []Line {
	latestPass := map[string]int{}
	for key := range v.Steps {
		for loop, pass := range passesOf(key) {
			latestPass[loop] = max(latestPass[loop], pass)
		}
	}
	inside := map[string][]Line{}
	for _, key := range slices.SortedFunc(maps.Keys(v.Steps), func(a, b string) int { return v.Steps[a].Order - v.Steps[b].Order }) {
		current := true
		for loop, pass := range passesOf(key) {
			current = current && pass == latestPass[loop]
		}
		if outer := outerKey(key); current && outer != "" {
			inside[outer] = append(inside[outer], Line{NodeID(key), key, v.Steps[key]})
		}
	}
	var lines []Line
	var add func(line Line)
	add = func(line Line) {
		line.State = cmp.Or(line.State, Pending)
		lines = append(lines, line)
		for _, inner := range inside[line.Key] {
			add(inner)
		}
	}
	// The first scan is shown only when there is something to say of it.
	if scan, ok := v.Steps[ScanKey]; ok && (scan.State != Succeeded || scan.Request != "") && !slices.Contains(v.Nodes, "scan") {
		add(Line{"scan", ScanKey, scan})
	}
	for _, id := range v.Nodes {
		add(Line{id, id, v.Steps[id]})
	}
	return lines
}

// passesOf yields the key of each loop that a key is in, with the pass.
func passesOf(key string) func(yield func(string, int) bool) {
	return func(yield func(string, int) bool) {
		for i, c := range key {
			if c == '#' {
				digits, _, _ := strings.Cut(key[i+1:], ".")
				if pass, _ := strconv.Atoi(digits); !yield(key[:i], pass) {
					return
				}
			}
		}
	}
}

// outerKey is the key of the step that holds this one, or "" at the top.
func outerKey(key string) string {
	end := strings.LastIndexAny(key, ".[")
	if end < 0 {
		return ""
	}
	outer := key[:end]
	if pass := strings.LastIndexAny(outer, "#."); pass >= 0 && outer[pass] == '#' {
		return outer[:pass]
	}
	return outer
}

// Duration is how long the node took, or has taken so far.
func (n *Node) Duration() time.Duration {
	if n.Began.IsZero() {
		return 0
	} else if n.Result == nil {
		return time.Since(n.Began)
	}
	return n.Ended.Sub(n.Began)
}

// Summary is a Report without its nodes.
func (v *View) Summary() Report {
	report := Report{
		Run: v.ID, Workflow: v.Workflow, State: v.State(), File: v.File, Workspace: v.Workspace,
		Started: v.Started, Ended: v.Ended, Nodes: map[string]NodeReport{}, Waiting: v.Waiting(), Usage: v.Usage,
		Notes: slices.Concat(v.Steps[ScanKey].Notes, v.Steps[""].Notes),
	}
	if v.Result != nil {
		report.Error = v.Result.Error
		_ = v.Decode(v.Result.Fields, &report.Outputs)
	}
	return report
}

// Report describes the run. Output that retention has removed is left out.
func (v *View) Report() Report {
	report := v.Summary()
	for _, line := range v.Lines() {
		node := NodeReport{State: line.State, Seconds: line.Duration().Seconds(), Notes: line.Notes, Usage: v.Spent[line.Key]}
		if line.Start != nil {
			node.Sandbox, node.Attempts = line.Start.Sandbox, line.Failures+1
		}
		if result := cmp.Or(line.Result, line.Acted); result != nil {
			node.ExitCode, node.Error = result.ExitCode, result.Error
			node.Stdout, _ = v.Blob(result.Stdout).Tail(ReportedOutput)
			node.Stderr, _ = v.Blob(result.Stderr).Tail(ReportedOutput)
			node.Cut = int64(len(node.Stdout)+len(node.Stderr)) < result.Stdout.Size+result.Stderr.Size
			_ = v.Decode(result.Fields, &node.Results)
		}
		report.Nodes[line.ID] = node
	}
	return report
}
