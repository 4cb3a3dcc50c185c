package graph

import (
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"
)

// format is the one description of a workflow file. The parser and the JSON Schema both come from it.
type format struct {
	workflow fields[Workflow]
	node     fields[Node]
	kinds    fields[Node]
	// command and step are the keys that `defaults` may give to nodes that run commands, and to
	// any node that is a single step.
	command, step fields[Node]
	input         fields[Input]
	// owners are the kinds that some keys are limited to.
	owners map[string]Kind
	// foreign are other tools' words for our keys.
	foreign map[string]string
}

var theFormat = sync.OnceValue(func() *format {
	f := &format{
		kinds: kindFields(), command: commandFields(), step: stepFields(), input: inputFields(),
		owners: map[string]Kind{"language": KindExec, "on_reject": KindExec, "with": KindWorkflow},
		foreign: map[string]string{
			"steps": "nodes", "jobs": "nodes", "tasks": "nodes", "if": "when", "depends": "needs", "depends_on": "needs",
			"command": "run", "script": "run", "bash": "run", "retries": "retry", "environment": "env", "matrix": "for_each",
			"continue-on-error": "allow_failure", "timeout-minutes": "timeout", "params": "inputs", "cron": "schedule",
		},
	}
	f.node = slices.Concat(f.kinds, ownFields(), f.step, f.command)
	f.workflow = workflowFields(slices.Concat(f.step, f.command), f.input)
	return f
})

// Schema is the JSON Schema of a workflow file, for editors.
func Schema() map[string]any {
	f := theFormat()
	node := f.node.schema()
	var oneKind []any
	for _, kind := range f.kinds {
		oneKind = append(oneKind, schema{"required": []string{kind.name}})
	}
	dependent := schema{}
	for name, kind := range f.owners {
		dependent[name] = []Kind{kind}
	}
	node["oneOf"], node["dependentRequired"] = oneKind, dependent
	root := f.workflow.schema()
	root["$schema"] = "https://json-schema.org/draft/2020-12/schema"
	root["title"] = "Autonomic workflow"
	root["$defs"] = schema{"node": node}
	return root
}

func workflowFields(defaults fields[Node], input fields[Input]) fields[Workflow] {
	type T = Workflow
	schedule := shorthand("cron", object(Schedule{}, fields[Schedule]{
		required(key("cron", "five cron fields, or a name such as @daily", word(checkCron), func(s *Schedule) *string { return &s.Cron })),
		key("timezone", "an IANA name such as Europe/Paris", word(checkTimezone), func(s *Schedule) *string { return &s.Timezone }),
	}, nil))
	return fields[T]{
		key("name", "the workflow's name; by default the file's", word(checkTitle), func(w *T) *string { return &w.Name }),
		key("description", "what the workflow does", prose(), func(w *T) *string { return &w.Description }),
		required(key("nodes", "the steps, by id", nodes(), func(w *T) **Graph { return &w.Graph })),
		key("inputs", "values that a run takes", inputs(input), func(w *T) *[]Input { return &w.Inputs }),
		key("outputs", "values that a run gives back", dictionary(checkName, output()), func(w *T) *map[string]*Template { return &w.Outputs }),
		keyFunc("defaults", "settings for each node that has none of its own", codec[bool]{defaults.schema(), func(d *decoder, e entry) bool {
			return d.checkDefaults(e, defaults)
		}}, func(*T, bool) {}),
		key("workspace", "work in the folder itself, or in a git worktree of it", choice(WorkspaceInPlace, WorkspaceWorktree), func(w *T) *string { return &w.Workspace }),
		key("scan", "hold for all blocking findings, or only for those that the run brings in", choice(ScanAll, ScanNew), func(w *T) *string { return &w.Scan }),
		key("schedule", "when the workflow starts by itself", schedule, func(w *T) **Schedule { return &w.Schedule }),
		key("on", "event subjects that start the workflow", list(word(checkSubject)), func(w *T) *[]string { return &w.On }),
		key("session", "the key of the memory session", text(authorOnly), func(w *T) **Template { return &w.Session }),
	}
}

func inputFields() fields[Input] {
	type T = Input
	return fields[T]{
		// The default is read last, when its type is known.
		keyFunc("default", "the value when none is given", codec[bool]{schema{}, func(*decoder, entry) bool { return true }}, func(*T, bool) {}),
		key("type", "by default, the type of the default", choice(typeString, typeInteger, typeNumber, typeBoolean, typeList, typeObject, typeAny, "int", "bool", "array"), func(in *T) *string { return &in.Type }),
		key("required", "whether a value must be given; true unless there is a default", boolean(), func(in *T) *bool { return &in.Required }),
		key("description", "what the input is for", prose(), func(in *T) *string { return &in.Description }),
	}
}

// ownFields are the keys that no default gives.
func ownFields() fields[Node] {
	type T = Node
	onReject := object(OnReject{Max: 2}, fields[OnReject]{
		required(key("prompt", "asks for new code; may use ${{ rejection }}", text(seesRejection), func(r *OnReject) **Template { return &r.Prompt })),
		key("max", "how many times to ask; 2 by default", integer(1, 100), func(r *OnReject) *int { return &r.Max }),
	}, nil)
	return fields[T]{
		key("needs", "nodes that must end first", nodeIDs(), func(n *T) *[]string { return &n.Needs }),
		key("when", "skip the node unless this is true", expression(typeBoolean, ordinary), func(n *T) **Expr { return &n.When }),
		key("for_each", "run once for each element, which is `item`", expression(typeList, beforeItems), func(n *T) **Expr { return &n.ForEach }),
		key("description", "what the node does", prose(), func(n *T) *string { return &n.Description }),
		key("stdin", "the command's standard input", text(ordinary), func(n *T) **Template { return &n.Stdin }),
		key("always", "run whatever became of the needs", boolean(), func(n *T) *bool { return &n.Always }),
		keyFunc("effect", "whether the node changes the outside world", boolean(), func(n *T, v bool) { n.own.effect = &v }),
		key("language", "the language of exec's code", language(), func(n *T) *string { return &n.exec().Language }),
		key("on_reject", "regenerate code that the validator rejects", onReject, func(n *T) **OnReject { return &n.exec().OnReject }),
		key("with", "the child workflow's inputs", dictionary(checkName, value(ordinary)), func(n *T) *map[string]*Template { return &n.With }),
	}
}

func stepFields() fields[Node] {
	type T = Node
	retry := shorthand("max", object(Retry{}, fields[Retry]{
		required(key("max", "the number of extra attempts", integer(0, 1000), func(r *Retry) *int { return &r.Max })),
		key("backoff", "the wait before the first extra attempt", duration(0), func(r *Retry) *time.Duration { return &r.Backoff }),
	}, nil))
	return fields[T]{
		key("timeout", "fail after this long", duration(1), func(n *T) *time.Duration { return &n.Timeout }),
		keyFunc("retry", "try again after a failure", retry, func(n *T, r *Retry) { n.Retry = *r }),
		key("allow_failure", "let dependants run, and the run succeed, after a failure", boolean(), func(n *T) *bool { return &n.AllowFailure }),
		key("max_parallel", "how many items run at once", integer(1, 10_000), func(n *T) *int { return &n.MaxParallel }),
		key("lock", "a name that only one node, of any run, holds at a time", text(ordinary), func(n *T) **Template { return &n.Lock }),
		keyFunc("protect", "globs of paths that generated code may not change", globs(), (*T).protect),
	}
}

func commandFields() fields[Node] {
	type T = Node
	limits := fields[Limits]{
		key("memory_mb", "memory, in MiB", integer(1, 1<<24), func(l *Limits) *int { return &l.MemoryMB }),
		key("cpus", "processors", positive(), func(l *Limits) *float64 { return &l.CPUs }),
		key("processes", "processes and threads", integer(1, 1<<22), func(l *Limits) *int { return &l.Processes }),
		key("output_mb", "output, in MiB", integer(1, 1<<24), func(l *Limits) *int { return &l.OutputMB }),
	}
	limitsKey := key("limits", "bounds on the command's resources", codec[Limits]{schema: limits.schema()}, func(n *T) *Limits { return &n.Limits })
	limitsKey.read = func(d *decoder, e entry, n *T) { limits.fill(d, e, &n.Limits) } // over the defaults, one by one
	return fields[T]{
		keyFunc("env", "environment variables", dictionary(checkVariable, value(ordinary)), func(n *T, env map[string]*Template) {
			if n.Env == nil {
				n.Env = env
			}
			maps.Copy(n.Env, env)
		}),
		key("sandbox", "the sandbox level", choice(SandboxNone, SandboxSeccomp, SandboxFirecracker), func(n *T) *string { return &n.own.level }),
		key("network", "host:port grants and ecosystem presets", list(word(checkGrant)), func(n *T) *[]string { return &n.Network }),
		key("secrets", "secrets to set as environment variables", list(word(func(_ *decoder, name string) error { return checkVariable(name) })), func(n *T) *[]string { return &n.Secrets }),
		key("syscalls", "extra groups of system calls", list(word(checkSyscalls)), func(n *T) *[]string { return &n.Syscalls }),
		key("unattended", "run with power after generated code, with no approval", boolean(), func(n *T) *bool { return &n.Unattended }),
		key("idle_timeout", "fail after this long without output", duration(1), func(n *T) *time.Duration { return &n.IdleTimeout }),
		key("read", "extra paths to read", list(word(nil)), func(n *T) *[]string { return &n.Read }),
		key("write", "extra paths to write", list(word(nil)), func(n *T) *[]string { return &n.Write }),
		key("read_only", "make the workspace read-only", boolean(), func(n *T) *bool { return &n.ReadOnly }),
		key("home", "a fresh home folder, or one that lasts for the run", choice(HomeFresh, HomeRun), func(n *T) *string { return &n.Home }),
		limitsKey,
	}
}

func kindFields() fields[Node] {
	type T = Node
	return fields[T]{
		key("run", "a Bash script", script(), func(n *T) *string { return &n.Run }),
		key("exec", "an expression that gives generated code, which is validated and run", expression(typeString, ordinary), func(n *T) **Expr { return &n.exec().Code }),
		key("prompt", "one model call", promptCodec(), func(n *T) **Prompt { return &n.Prompt }),
		key("agent", "a model's tool loop", agentCodec(), func(n *T) **Agent { return &n.Agent }),
		key("patch", "an expression that gives an edit, which is scanned and applied", expression(typeString, ordinary), func(n *T) **Expr { return &n.Patch }),
		keyFunc("gate", "scan the workspace's dependencies", choice("osv"), func(*T, string) {}),
		key("approval", "wait for a person", approvalCodec(), func(n *T) **Approval { return &n.Approval }),
		key("loop", "repeat a graph", loopCodec(), func(n *T) **Loop { return &n.Loop }),
		key("workflow", "a child workflow's file, relative to this one", child(), func(n *T) **Workflow { return &n.Child }),
		key("slack", "post a message", slackCodec(), func(n *T) **Slack { return &n.Slack }),
		key("email", "send a message", emailCodec(), func(n *T) **Email { return &n.Email }),
		key("github", "call GitHub", githubCodec(), func(n *T) **GitHub { return &n.GitHub }),
		key("remember", "store a fact", rememberCodec(), func(n *T) **Remember { return &n.Remember }),
	}
}

const maxTokens = 100_000_000

func promptCodec() codec[*Prompt] {
	type T = Prompt
	return shorthand("text", object(T{}, fields[T]{
		required(key("text", "what to ask", text(ordinary), func(p *T) **Template { return &p.Text })),
		key("system", "the system message", text(ordinary), func(p *T) **Template { return &p.System }),
		key("files", "globs of workspace files to include", texts(ordinary), func(p *T) *Templates { return &p.Files }),
		key("images", "globs of workspace images to include", texts(ordinary), func(p *T) *Templates { return &p.Images }),
		key("context", "a task to recall facts for", text(ordinary), func(p *T) **Template { return &p.Context }),
		key("output", "what the answer must be", choice(OutputText, OutputJSON, OutputCommand, OutputPatch), func(p *T) *string { return &p.Output }),
		key("schema", "a JSON Schema for the answer", answerSchema(), func(p *T) *json.RawMessage { return &p.Schema }),
		key("language", "the language of `output: command`", language(), func(p *T) *string { return &p.Language }),
		key("max_tokens", "the most tokens in the answer", integer(1, maxTokens), func(p *T) *int { return &p.MaxTokens }),
		key("budget", "the most tokens in the question", integer(1, maxTokens), func(p *T) *int { return &p.Budget }),
		key("attempts", "how many times to ask for a usable answer", integer(1, 100), func(p *T) *int { return &p.Attempts }),
	}, finishPrompt))
}

func agentCodec() codec[*Agent] {
	type T = Agent
	return shorthand("goal", object(T{}, fields[T]{
		required(key("goal", "what to achieve", text(ordinary), func(a *T) **Template { return &a.Goal })),
		key("max_turns", "the most model calls", integer(1, 10_000), func(a *T) *int { return &a.MaxTurns }),
		key("max_tokens", "the most tokens, over all turns", integer(1, maxTokens), func(a *T) *int { return &a.MaxTokens }),
		key("context", "a task to recall facts for", text(ordinary), func(a *T) **Template { return &a.Context }),
		key("protect", "globs of paths that the agent may not change", globs(), func(a *T) *[]string { return &a.protect }),
	}, nil))
}

func approvalCodec() codec[*Approval] {
	type T = Approval
	full := object(T{Risk: "medium", Quorum: 1}, fields[T]{
		key("for", "the nodes that may not run without this approval", nodeIDs(), func(a *T) *[]string { return &a.For }),
		key("risk", "shown to the approver; medium by default", choice("low", "medium", "high", "critical"), func(a *T) *string { return &a.Risk }),
		key("message", "shown to the approver", text(ordinary), func(a *T) **Template { return &a.Message }),
		key("approvers", "Slack user ids or local user names", list(word(nil)), func(a *T) *[]string { return &a.Approvers }),
		key("quorum", "how many people must approve", integer(1, 100), func(a *T) *int { return &a.Quorum }),
		key("exclude_requester", "whoever started the run may not approve", boolean(), func(a *T) *bool { return &a.ExcludeRequester }),
	}, finishApproval)
	return orEmpty(full)
}

func loopCodec() codec[*Loop] {
	type T = Loop
	return object(T{}, fields[T]{
		required(key("max", "the most passes", integer(1, MaxPasses), func(l *T) *int { return &l.Max })),
		key("until", "stop once this is true after a pass", expression(typeBoolean, afterPass), func(l *T) **Expr { return &l.Until }),
		required(key("nodes", "the steps of one pass, by id", nodes(), func(l *T) **Graph { return &l.Graph })),
	}, nil)
}

func slackCodec() codec[*Slack] {
	type T = Slack
	return shorthand("text", object(T{}, fields[T]{
		required(key("text", "the message", text(ordinary), func(s *T) **Template { return &s.Text })),
		key("channel", "a channel's name or id", text(authorOnly), func(s *T) **Template { return &s.Channel }),
		key("thread", "the ts of the message to reply to", text(ordinary), func(s *T) **Template { return &s.Thread }),
	}, nil))
}

func emailCodec() codec[*Email] {
	type T = Email
	return object(T{}, fields[T]{
		required(key("to", "the recipients", texts(authorOnly), func(m *T) *Templates { return &m.To })),
		key("cc", "more recipients", texts(authorOnly), func(m *T) *Templates { return &m.CC }),
		required(key("subject", "the subject line", text(ordinary), func(m *T) **Template { return &m.Subject })),
		required(key("body", "the message, as plain text", text(ordinary), func(m *T) **Template { return &m.Body })),
	}, finishEmail)
}

func githubCodec() codec[*GitHub] {
	type T = GitHub
	return object(T{}, fields[T]{
		required(key("repo", "owner/name", text(authorOnly), func(g *T) **Template { return &g.Repo })),
		required(key("action", "pull_request, comment, issue or api", choice(GitHubPullRequest, GitHubComment, GitHubIssue, GitHubAPI), func(g *T) *string { return &g.Action })),
		key("title", "of the pull request or issue", text(ordinary), func(g *T) **Template { return &g.Title }),
		key("body", "Markdown", text(ordinary), func(g *T) **Template { return &g.Body }),
		key("head", "the branch to merge", text(ordinary), func(g *T) **Template { return &g.Head }),
		key("base", "the branch to merge into", text(ordinary), func(g *T) **Template { return &g.Base }),
		key("number", "the issue or pull request to comment on", text(ordinary), func(g *T) **Template { return &g.Number }),
		key("labels", "labels to add", texts(ordinary), func(g *T) *Templates { return &g.Labels }),
		key("draft", "open the pull request as a draft", boolean(), func(g *T) *bool { return &g.Draft }),
		key("method", "the API call's HTTP method", text(ordinary), func(g *T) **Template { return &g.Method }),
		key("path", "the API call's path, within the repository", text(ordinary), func(g *T) **Template { return &g.Path }),
		key("json", "the API call's body", value(ordinary), func(g *T) **Template { return &g.JSON }),
		key("methods", "the HTTP methods allowed", texts(authorOnly), func(g *T) *Templates { return &g.Methods }),
	}, finishGitHub)
}

func rememberCodec() codec[*Remember] {
	type T = Remember
	return shorthand("text", object(T{Scope: "project"}, fields[T]{
		required(key("text", "the fact", text(ordinary), func(r *T) **Template { return &r.Text })),
		key("scope", "who can recall it; project by default", choice("project", "session", "global"), func(r *T) *string { return &r.Scope }),
		key("confidence", "from 0 to 1", text(ordinary), func(r *T) **Template { return &r.Confidence }),
		key("valid_from", "a date, an RFC 3339 time or a span from now", text(ordinary), func(r *T) **Template { return &r.ValidFrom }),
		key("invalid_at", "a date, an RFC 3339 time or a span from now", text(ordinary), func(r *T) **Template { return &r.InvalidAt }),
		key("expires_in", "how long the fact holds", duration(1), func(r *T) *time.Duration { return &r.ExpiresIn }),
	}, finishRemember))
}

func language() codec[string] {
	short := map[string]string{"sh": "bash", "shell": "bash", "py": "python", "js": "javascript", "ts": "typescript"}
	c := choice(append([]string{"bash", "python", "javascript", "typescript", "sql"}, slices.Sorted(maps.Keys(short))...)...)
	return respelled(c, short)
}
