package starter

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"autonomic/activities"
	"autonomic/sandbox"
	"autonomic/workflows/graph"
)

// workflowPlan is what `check` shows of a sound workflow.
type workflowPlan struct {
	OK        bool        `json:"ok"`
	Workflow  string      `json:"workflow"`
	Workspace string      `json:"workspace"`
	Scan      string      `json:"scan"`
	Inputs    []inputPlan `json:"inputs"`
	Nodes     []nodePlan  `json:"nodes"`
}

type inputPlan struct {
	Name        string `json:"name"`
	Type        string `json:"type"`
	Required    bool   `json:"required"`
	Default     any    `json:"default"`
	Description string `json:"description,omitempty"`
}

type nodePlan struct {
	ID          string     `json:"id"`
	Kind        graph.Kind `json:"kind"`
	Line        int        `json:"line"`
	Description string     `json:"description,omitempty"`
	Action      string     `json:"action,omitempty"`
	Needs       []string   `json:"needs,omitempty"`
	After       []string   `json:"after,omitempty"`
	When        string     `json:"when,omitempty"`
	ForEach     string     `json:"for_each,omitempty"`
	Effect      bool       `json:"effect"`
	EffectWhy   string     `json:"effect_why,omitempty"`
	// Approvals guard the node, or a loop or child around it.
	Approvals  []string      `json:"approvals,omitempty"`
	Unattended bool          `json:"unattended,omitempty"`
	Retries    int           `json:"retries,omitempty"`
	Sandbox    sandbox.Level `json:"sandbox,omitempty"`
	Network    []string      `json:"network,omitempty"`
	Secrets    []string      `json:"secrets,omitempty"`
	Writable   []string      `json:"writable,omitempty"`
	Readable   []string      `json:"readable,omitempty"`
	Protect    []string      `json:"protect,omitempty"`
	Syscalls   []string      `json:"syscalls,omitempty"`
}

func planOf(workflow *graph.Workflow) workflowPlan {
	plan := workflowPlan{OK: true, Workflow: workflow.Name, Workspace: workflow.Workspace, Scan: workflow.Scan, Inputs: []inputPlan{}}
	for _, in := range workflow.Inputs {
		plan.Inputs = append(plan.Inputs, inputPlan{in.Name, in.Type, in.Required, in.Default, in.Description})
	}
	approvals := map[string][]string{} // by the prefix of the nodes inside
	workflow.Graph.Walk(func(id string, n *graph.Node) {
		prefix := strings.TrimSuffix(id, n.ID)
		node := nodePlan{
			ID: id, Kind: n.Kind, Line: n.Line, Description: n.Description, Action: actionOf(n), Needs: n.Needs, After: n.After,
			When: n.When.String(), ForEach: n.ForEach.String(), Effect: n.Effect, EffectWhy: n.EffectWhy, Retries: n.Retries,
			Approvals: slices.Clone(approvals[prefix]),
		}
		for _, guard := range n.Guards {
			node.Approvals = append(node.Approvals, prefix+guard)
		}
		approvals[id+"."] = node.Approvals
		if n.Kind.Sandboxed() {
			given := sandbox.Describe(activities.NodePolicy(n, n.Plan, "", nil))
			node.Sandbox, node.Network, node.Writable, node.Readable, node.Syscalls = given.Level, given.Network, given.Writable, given.Readable, given.Syscalls
			node.Secrets, node.Unattended = n.Secrets, n.Unattended
		}
		if n.Kind.Sandboxed() || n.Kind == graph.KindPatch {
			node.Protect = n.Protect
		}
		plan.Nodes = append(plan.Nodes, node)
	})
	return plan
}

// actionOf says what a node acts on, as far as the file tells.
func actionOf(n *graph.Node) string {
	switch n.Kind {
	case graph.KindRun:
		return n.Run
	case graph.KindExec:
		return n.Exec.Language + " from " + n.Exec.Code.String()
	case graph.KindPatch:
		return "the edit in " + n.Patch.String()
	case graph.KindPrompt:
		return "asks for " + n.Prompt.Output
	case graph.KindAgent:
		return n.Agent.Goal.String()
	case graph.KindApproval:
		a := n.Approval
		text := fmt.Sprintf("%s risk, for %s", a.Risk, cmp.Or(strings.Join(a.For, ", "), "no node in particular"))
		if len(a.Approvers) > 0 || a.Quorum > 1 {
			text += fmt.Sprintf(", by %d of %s", a.Quorum, cmp.Or(strings.Join(a.Approvers, ", "), "the approvers"))
		}
		return text
	case graph.KindLoop:
		if n.Loop.Until == nil {
			return fmt.Sprintf("%d passes", n.Loop.Max)
		}
		return fmt.Sprintf("up to %d passes, until %s", n.Loop.Max, n.Loop.Until)
	case graph.KindWorkflow:
		return fmt.Sprintf("%s, workspace %s", n.Child.Path, n.Child.Workspace)
	case graph.KindSlack:
		return "to " + cmp.Or(n.Slack.Channel.String(), "the approval channel")
	case graph.KindEmail:
		return fmt.Sprint("to ", slices.Concat(n.Email.To, n.Email.CC))
	case graph.KindGitHub:
		return strings.Join(strings.Fields(fmt.Sprint(n.GitHub.Action, " in ", n.GitHub.Repo, " ", n.GitHub.Method, " ", n.GitHub.Path)), " ")
	case graph.KindRemember:
		return "a " + n.Remember.Scope + " fact"
	}
	return "the workspace's dependencies"
}

func (p workflowPlan) print(w io.Writer) error {
	out := bufio.NewWriter(w)
	row := func(label string, values ...string) {
		const indent = "\n             "
		if text := strings.TrimSpace(strings.Join(values, ", ")); text != "" {
			fmt.Fprintf(out, "  %-10s %s\n", label, strings.ReplaceAll(plain(text), "\n", indent))
		}
	}
	fmt.Fprintf(out, "%s is valid\n", paint(w, bold, plain(p.Workflow)))
	row("workspace", p.Workspace)
	row("scan", p.Scan)
	for _, in := range p.Inputs {
		need := "required"
		if fallback, _ := json.Marshal(in.Default); !in.Required {
			need = "default " + string(fallback)
		}
		row("input", fmt.Sprintf("%s (%s, %s) %s", in.Name, in.Type, need, in.Description))
	}
	for _, n := range p.Nodes {
		fmt.Fprintf(out, "\n%s\n", paint(w, bold, n.ID))
		row("about", n.Description)
		row(string(n.Kind), n.Action)
		row("needs", n.Needs...)
		row("after", n.After...)
		row("when", n.When)
		row("for each", n.ForEach)
		if n.Effect {
			row("effect", "because "+n.EffectWhy)
		}
		switch {
		case n.Approvals != nil:
			row("approval", n.Approvals...)
		case n.Unattended:
			row("approval", "none: unattended")
		case n.Kind == graph.KindAgent && (n.Effect || n.Secrets != nil):
			row("approval", "asked for each call")
		case n.Effect:
			row("approval", "none")
		}
		if n.Retries > 0 {
			row("retries", fmt.Sprint(n.Retries))
		}
		if n.Sandbox != "" {
			row("sandbox", string(n.Sandbox))
			row("network", cmp.Or(strings.Join(n.Network, ", "), "none"))
		}
		row("secrets", n.Secrets...)
		row("writes", n.Writable...)
		row("reads", n.Readable...)
		row("protects", n.Protect...)
		row("syscalls", n.Syscalls...)
	}
	return out.Flush()
}
