package activities

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"autonomic/activities/mouth/validator"
	"autonomic/activities/record"
	"autonomic/sandbox"
	"autonomic/sandbox/vm"
	"autonomic/workflows/graph"
)

const (
	// maxArgument is Linux's limit on one argument or environment variable.
	maxArgument = 128<<10 - 1
	// defaultOutputMB is a step's output limit when its author set none.
	defaultOutputMB = 4096
	// shownStdin is the most input that an action spells out. Past it, a hash stands for the rest.
	shownStdin = 256 << 10
)

// interpreters run code that is passed as $0, so that it is never part of a script's text.
var interpreters = map[string]string{
	"python":     `exec python3 -c "$0"`,
	"javascript": `exec node -e "$0"`,
	"typescript": `if command -v tsx >/dev/null; then exec tsx -e "$0"; elif command -v bun >/dev/null; then exec bun -e "$0"; fi
exec node --no-warnings --experimental-strip-types --input-type=module-typescript -e "$0"`,
	"sql": `exec psql -X -v ON_ERROR_STOP=1 ${DATABASE_URL:+--dbname="$DATABASE_URL"} -f <(printf '%s\n' "$0")`,
}

// command resolves code to run in the node's sandbox, with its environment and input.
func (s *step) command(language, code string, generated bool) (*action, error) {
	if err := fitsArgument("the script", code, "keep it in a file"); err != nil {
		return nil, err
	}
	a := &action{text: strings.TrimSpace(code), plan: s.node.Plan, generated: generated}
	found := facts(validator.InspectCode(language, code, s.frame.dir))
	command := sandbox.Bash(code)
	if launcher, ok := interpreters[language]; ok {
		command = sandbox.Command{Argv: append(sandbox.Bash(launcher).Argv, code)}
		found.Programs = append(found.Programs, validator.Inspect(launcher, "").Programs...)
		a.text += "\nas " + language
	}
	if generated {
		if a.plan = s.node.PlanFor(found); a.plan.Effect && !s.node.Effect && !s.node.Unattended {
			a.ask = "A model wrote this, and it is an effect because " + a.plan.EffectWhy + "."
		}
		a.vet = func(context.Context) error {
			if err := s.Sandbox.Check(s.policy(a.plan)); err != nil {
				return fault(err)
			}
			return nil
		}
	}
	a.plan.Programs = found.Programs

	command.Env = []string{"AUTONOMIC_RUN=" + s.id, "AUTONOMIC_NODE=" + record.NodeID(s.key)}
	scope := s.scope()
	for _, name := range sortedKeys(s.node.Env) {
		value, err := s.node.Env[name].Render(scope)
		if err == nil {
			err = fitsArgument("env "+name, name+"="+value, "pass it with `stdin`")
		}
		if err != nil {
			return nil, endAs(record.Failed, "%v", err)
		}
		command.Env = append(command.Env, name+"="+value)
		a.text += detail(name, value)
	}
	if s.node.Stdin != nil && (s.previewing || a.ask != "" || s.call != "") {
		input, err := s.describeStdin(scope)
		if err != nil {
			return nil, err
		}
		a.text += detail("stdin", input)
	}
	a.do = func(ctx context.Context, startSeq int) (*record.Result, error) {
		return s.execute(ctx, a.plan, command, startSeq)
	}
	return a, nil
}

func fitsArgument(what, value, remedy string) error {
	switch {
	case len(value) > maxArgument:
		return endAs(record.Failed, "%s has %d bytes and Linux allows %d; %s", what, len(value), maxArgument, remedy)
	case strings.ContainsRune(value, 0):
		return endAs(record.Failed, "%s holds a NUL byte, which Linux does not allow there; %s", what, remedy)
	}
	return nil
}

// detail adds a named value to an action's text, so that no value can pass for another line.
func detail(name, value string) string {
	if !strings.Contains(strings.TrimSuffix(value, "\n"), "\n") {
		return fmt.Sprintf("\nwith %s=%q", name, value)
	}
	return "\nwith " + name + ":\n  | " + strings.ReplaceAll(value, "\n", "\n  | ")
}

func (s *step) describeStdin(scope graph.Scope) (string, error) {
	input, err := s.node.Stdin.Reader(scope)
	if err != nil {
		return "", err
	}
	defer input.Close()
	head, err := io.ReadAll(io.LimitReader(input, shownStdin))
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	rest, err := io.Copy(hash, input)
	if rest > 0 {
		head = fmt.Appendf(head, "\n[and %d more bytes, of SHA-256 %x]", rest, hash.Sum(nil))
	}
	return string(head), err
}

// NodePolicy is the sandbox that a node's own keys ask for.
func NodePolicy(node *graph.Node, plan graph.Plan, workspace string, callerEnv []string) sandbox.Policy {
	return sandbox.Policy{
		Level: sandbox.Level(plan.Sandbox), Workspace: workspace, ReadOnlyWorkspace: node.ReadOnly,
		Read: node.Read, Write: node.Write, Protect: node.Protect,
		Network: node.Network, Syscalls: node.Syscalls, Programs: plan.Programs, CallerEnv: callerEnv,
		Limits: sandbox.Limits{
			MemoryMB: node.Limits.MemoryMB, CPUs: node.Limits.CPUs, Processes: node.Limits.Processes,
			OutputBytes: int64(cmp.Or(node.Limits.OutputMB, defaultOutputMB)) << 20,
		},
	}
}

func (s *step) policy(plan graph.Plan) sandbox.Policy {
	p, _ := s.plan()
	policy := NodePolicy(s.node, plan, s.frame.dir, p.Env)
	policy.Protect = s.protected()
	// An approval does not cover the cache, so what it lets use secrets or act must not run what is in it.
	guarded := false
	for in := s; in != nil; in = in.parent {
		guarded = guarded || len(in.node.Guards) > 0
	}
	if !guarded || !plan.Effect && len(s.node.Secrets) == 0 {
		policy.Cache = s.Config.ProjectCache(s.Header().Project)
	}
	if s.node.Home == graph.HomeRun {
		policy.Home = filepath.Join(s.Dir(), "home")
	}
	if !plan.Effect {
		policy.Reuse = s.id
	}
	return policy
}

func (s *step) execute(ctx context.Context, plan graph.Plan, command sandbox.Command, startSeq int) (*record.Result, error) {
	command.Secrets = map[string]string{}
	for _, name := range s.node.Secrets {
		var err error
		if command.Secrets[name], err = s.Config.Secret(name); err != nil {
			return nil, fault(err)
		}
	}
	if s.node.Stdin != nil {
		input, err := s.node.Stdin.Reader(s.scope())
		if err != nil {
			return nil, err
		}
		defer input.Close()
		command.Stdin = input
	}
	s.prepareNext()

	ctx, touch, stop := withIdleTimeout(ctx, s.node.IdleTimeout)
	defer stop()
	masker := s.masker()
	stdout, stderr := s.Output(startSeq, record.Stdout), s.Output(startSeq, record.Stderr)
	maskedOut, maskedErr := masker.Writer(stdout), masker.Writer(stderr)
	command.Stdout, command.Stderr = io.MultiWriter(maskedOut, touch), io.MultiWriter(maskedErr, touch)
	ran, err := s.Sandbox.Run(ctx, s.policy(plan), command)

	result := &record.Result{State: record.Succeeded}
	flushErr := errors.Join(maskedOut.Close(), maskedErr.Close())
	var outErr, errErr error
	result.Stdout, outErr = stdout.Finish()
	result.Stderr, errErr = stderr.Finish()
	switch lost := cmp.Or(outErr, errErr, flushErr); {
	case ctx.Err() != nil && (err != nil || ran.ExitCode != 0 || !plan.Effect):
		return result, cutShort(context.Cause(ctx), ran)
	case errors.Is(err, vm.ErrLost):
		return result, fmt.Errorf("%w, so %w", err, errUnknownOutcome)
	case lost != nil && plan.Effect:
		return result, fmt.Errorf("its output could not be stored (%w), so %w", lost, errUnknownOutcome)
	case lost != nil:
		return result, fmt.Errorf("its output could not be stored: %w", lost)
	case err != nil:
		return nil, fault(err)
	}
	result.ExitCode = &ran.ExitCode
	if result.Error = failure(ran); result.Error != "" {
		result.State = record.Failed
	}
	var entries []record.Entry
	if ran.Violation != "" {
		entries = append(entries, record.Entry{Kind: record.Violated, Key: s.key, Text: masker.String(ran.Violation)})
	}
	for _, denial := range ran.Denials {
		entries = append(entries, record.Entry{Kind: record.Noted, Key: s.key, Text: masker.String(denial)})
	}
	if len(entries) == 0 {
		return result, nil
	}
	return result, s.insist(func() error { return s.Append(entries...) })
}

// failure words how a command failed, or is empty if it did not.
func failure(ran sandbox.Result) string {
	text := fmt.Sprintf("exit status %d", ran.ExitCode)
	switch {
	case ran.Violation != "":
		text = "sandbox violation: " + ran.Violation
	case ran.Limit != "":
		key := map[string]string{
			sandbox.LimitMemory: "memory_mb", sandbox.LimitCPU: "cpus", sandbox.LimitProcesses: "processes", sandbox.LimitOutput: "output_mb",
		}[ran.Limit]
		text = fmt.Sprintf("it hit its %s limit; raise `limits: {%s: ...}` if it needs more", ran.Limit, key)
	case ran.ExitCode == 0:
		return ""
	case ran.ExitCode == 127:
		text += ": a command was not found"
	}
	return strings.Join(append([]string{text}, ran.Denials...), "\n")
}

// cutShort adds to the cause of a command's end what may have held it up.
func cutShort(cause error, ran sandbox.Result) error {
	switch {
	case ran.Violation != "" || ran.Limit != "":
		return fmt.Errorf("%w: %s", cause, failure(ran))
	case len(ran.Denials) > 0:
		return fmt.Errorf("%w\n%s", cause, strings.Join(ran.Denials, "\n"))
	}
	return cause
}

// prepareNext boots the microVM of a node that follows this one, while this one runs.
func (s *step) prepareNext() {
	followers, _ := derive(s.session, fmt.Sprintf("vm followers %p", s.frame.graph), func() (map[string]string, error) {
		followers := map[string]string{}
		for _, node := range s.frame.graph.Nodes {
			for _, id := range node.Needs {
				// An approval between the two boots it instead.
				if node.Sandbox == graph.SandboxFirecracker && slices.Equal(node.Guards, s.frame.graph.Node(id).Guards) {
					followers[id] = node.ID
				}
			}
		}
		return followers, nil
	})
	if id, ok := followers[s.node.ID]; ok {
		next := s.sibling(id)
		s.Sandbox.Prepare(next.policy(next.node.Plan))
	}
}

type writerFunc func(p []byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

// withIdleTimeout ends the context when nothing has been written to touch for too long.
func withIdleTimeout(parent context.Context, timeout time.Duration) (ctx context.Context, touch io.Writer, stop func()) {
	if timeout == 0 {
		return parent, io.Discard, func() {}
	}
	ctx, cancel := context.WithCancelCause(parent)
	timer := time.AfterFunc(timeout, func() { cancel(fmt.Errorf("it wrote nothing for %s, its idle_timeout", timeout)) })
	return ctx, writerFunc(func([]byte) { timer.Reset(timeout) }), func() {
		timer.Stop()
		cancel(nil)
	}
}
