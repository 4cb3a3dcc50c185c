package starter

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"mvdan.cc/sh/v3/syntax"

	"autonomic/activities"
	"autonomic/activities/mouth/validator"
	"autonomic/activities/muscle/workspace"
	"autonomic/config"
	"autonomic/sandbox"
	"autonomic/workers/control"
)

const (
	// exitTimedOut is what timeout(1) exits with.
	exitTimedOut = 124
	// maxJSONOutput bounds the output that `sandbox --json` holds in memory.
	maxJSONOutput = 64 << 20
)

// sandboxCall is one use of `autonomic sandbox`.
type sandboxCall struct {
	policy       sandbox.Policy
	level        string
	env, secrets []string
	timeout      time.Duration
}

func sandboxCommands() []*cobra.Command {
	var call sandboxCall
	cmd := &cobra.Command{
		Use:   "sandbox [flags] -- COMMAND [ARGUMENT]...",
		Short: "Run one command in the sandbox, with the current folder as its workspace",
		Long: "Run one command in the sandbox, with the current folder as its workspace. It needs no engine.\n" +
			"The exit status is the command's, or 159 for a violation, 137 at a memory or output limit, and 124 at the timeout.",
		Example: "  autonomic sandbox -- go test ./...\n" +
			"  autonomic sandbox --network npm -- npm ci\n" +
			"  autonomic sandbox --network db.example:5432 --secret PGPASSWORD -- psql -h db.example",
		Args: cobra.MinimumNArgs(1),
		RunE: call.run,
	}
	flags, p := cmd.Flags(), &call.policy
	flags.SetInterspersed(false)
	flags.StringVar(&call.level, "level", "", "none, seccomp or firecracker (default: the configured sandbox)")
	flags.StringSliceVar(&p.Network, "network", nil, "allow host:port, *.domain:port or a preset: "+strings.Join(sandbox.Presets(), ", "))
	flags.StringSliceVar(&p.Syscalls, "syscalls", nil, "add a group of system calls, or take one away with -NAME: "+strings.Join(sandbox.SyscallGroups(), ", "))
	flags.StringArrayVar(&p.Read, "read", nil, "also show this path, read-only")
	flags.StringArrayVar(&p.Write, "write", nil, "also show this path, writable")
	flags.StringArrayVar(&p.Protect, "protect", nil, "keep this path or glob in the workspace from being changed")
	flags.BoolVar(&p.ReadOnlyWorkspace, "read-only", false, "make the workspace read-only")
	flags.StringArrayVar(&call.env, "env", nil, "set NAME=VALUE, or pass NAME on from this environment")
	flags.StringSliceVar(&call.secrets, "secret", nil, "pass this secret, and mask it in the output")
	flags.IntVar(&p.Limits.MemoryMB, "memory-mb", 0, "limit memory")
	flags.Float64Var(&p.Limits.CPUs, "cpus", 0, "limit CPU time to this many cores")
	flags.IntVar(&p.Limits.Processes, "processes", 0, "limit processes and threads")
	flags.DurationVar(&call.timeout, "timeout", 0, "end the command after this long, such as 90s")
	return []*cobra.Command{cmd}
}

// sandboxOutcome is what `sandbox --json` prints.
type sandboxOutcome struct {
	ExitCode  int      `json:"exit_code"`
	Stdout    string   `json:"stdout"`
	Stderr    string   `json:"stderr"`
	Violation string   `json:"violation"`
	Limit     string   `json:"limit"`
	Denials   []string `json:"denials"`
}

func (c *sandboxCall) run(cmd *cobra.Command, argv []string) error {
	cfg, err := config.Load()
	if err != nil {
		return err
	}
	command, err := c.resolve(cfg, argv)
	if err != nil {
		return err
	}
	var stdout, stderr bytes.Buffer
	command.Stdin, command.Stdout, command.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
	if wantsJSON(cmd) {
		command.Stdout, command.Stderr, c.policy.Limits.OutputBytes = &stdout, &stderr, maxJSONOutput
	}
	result, err := c.execute(cmd.Context(), cfg, command)
	if err != nil {
		return err
	}
	if wantsJSON(cmd) {
		err = printJSON(cmd, sandboxOutcome{result.ExitCode, stdout.String(), stderr.String(), result.Violation, result.Limit, append([]string{}, result.Denials...)})
	} else {
		explainResult(cmd.ErrOrStderr(), result)
	}
	if err == nil && result.ExitCode != 0 {
		return exitError(result.ExitCode)
	}
	return err
}

// resolve completes the policy, and returns the command without its streams.
func (c *sandboxCall) resolve(cfg *config.Config, argv []string) (sandbox.Command, error) {
	command := sandbox.Command{Argv: argv, Secrets: map[string]string{}}
	dir, err := os.Getwd()
	if err != nil {
		return command, err
	}
	p := &c.policy
	p.Level = sandbox.Level(cmp.Or(c.level, cfg.DefaultSandbox()))
	p.Workspace, p.Cache = dir, cfg.ProjectCache(workspace.ProjectKey(dir))
	p.Programs = validator.Inspect(asScript(argv), dir).Programs
	for _, entry := range c.env {
		if strings.Contains(entry, "=") {
			command.Env = append(command.Env, entry)
		} else if value, ok := os.LookupEnv(entry); ok {
			command.Env = append(command.Env, entry+"="+value)
		}
	}
	for _, name := range c.secrets {
		if command.Secrets[name], err = cfg.Secret(name); err != nil {
			return command, err
		}
	}
	return command, sandbox.Validate(*p)
}

// asScript spells a command as the Bash that would run it.
func asScript(argv []string) string {
	words := make([]string, len(argv))
	for i, word := range argv {
		words[i], _ = syntax.Quote(word, syntax.LangBash) // fails only for NUL, which no argument holds
	}
	return strings.Join(words, " ")
}

func (c *sandboxCall) execute(ctx context.Context, cfg *config.Config, command sandbox.Command) (sandbox.Result, error) {
	if c.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	masker := sandbox.NewMasker(command.Secrets)
	if len(command.Secrets) > 0 { // otherwise the command keeps its terminal
		stdout, stderr := masker.Writer(command.Stdout), masker.Writer(command.Stderr)
		defer stdout.Close()
		defer stderr.Close()
		command.Stdout, command.Stderr = stdout, stderr
	}
	runner := standaloneRunner(cfg)
	defer runner.Close()
	result, err := runner.Run(ctx, c.policy, command)
	result.Violation = masker.String(result.Violation)
	for i, denial := range result.Denials {
		result.Denials[i] = masker.String(denial)
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) && result.Violation == "" {
		result.ExitCode, result.Limit, err = exitTimedOut, cmp.Or(result.Limit, "time"), nil
	}
	return result, err
}

// suggestedKey finds the line of a workflow that the sandbox suggests. Each such key is also a flag.
var suggestedKey = regexp.MustCompile("add `?" + `(network|syscalls|read|write): \[(.*?)\]`)

func explainResult(w io.Writer, result sandbox.Result) {
	say := func(colour, text string) {
		if found := suggestedKey.FindStringSubmatch(text); found != nil {
			text += fmt.Sprintf(" (as a flag: --%s %s)", found[1], strings.ReplaceAll(found[2], `", "`, ","))
		}
		fmt.Fprintln(w, paint(w, colour, "autonomic:"), plain(text))
	}
	for _, denial := range result.Denials {
		say(yellow, denial)
	}
	if result.Violation != "" {
		say(red, "sandbox violation: "+result.Violation)
	}
	if result.Limit != "" {
		say(red, "the command hit its "+result.Limit+" limit")
	}
}

// standaloneRunner is the sandbox for a command that runs beside the engine, or without one.
func standaloneRunner(cfg *config.Config) *sandbox.Runner {
	engine := control.New(cfg.Home)
	// It is asked at each connection to this machine, as an engine may start while the command runs.
	return activities.NewSandbox(cfg, func() []int {
		info, _ := engine.Info(context.Background()) // one that is down listens on nothing
		for _, address := range []string{cfg.Temporal.Listen, cfg.Temporal.UIListen, cfg.Temporal.Address, cfg.NATS.Listen} {
			if _, port, err := net.SplitHostPort(address); err == nil {
				number, _ := strconv.Atoi(port) // no grant has port 0
				info.Ports = append(info.Ports, number)
			}
		}
		return info.Ports
	})
}

// sandboxProbes runs real steps: at each process level, and under each kind of limit.
func sandboxProbes(ctx context.Context, cfg *config.Config) []probe {
	runner := standaloneRunner(cfg)
	defer runner.Close()
	try := func(name, works string, p sandbox.Policy, script string, wantExit int) probe {
		found := probe{Name: name, Optional: p.Limits != sandbox.Limits{} || p.Level == sandbox.Seccomp && cfg.DefaultSandbox() == string(sandbox.None)}
		err := tryStep(ctx, runner, p, script, wantExit)
		if unavailable, ok := errors.AsType[*sandbox.UnavailableError](err); ok {
			found.Detail, found.Fix = unavailable.Cause, unavailable.Fix
		} else if err != nil {
			found.Detail = err.Error()
		} else {
			found.OK, found.Detail = true, works
		}
		return found
	}
	// The script gets as far as its violation only if the confinement before it holds.
	const confined = `grep -q autonomic-sandbox /proc/1/cmdline; test ! -w /usr; echo >file; mkdir folder`
	return []probe{
		try("sandbox none", "a step ran", sandbox.Policy{Level: sandbox.None}, "true", 0),
		try("sandbox seccomp", "a step ran in its own namespaces, and was stopped at a forbidden call",
			sandbox.Policy{Level: sandbox.Seccomp, Syscalls: []string{"-files"}}, confined, sandbox.ExitViolation),
		try("memory limits", "enforced by a cgroup", sandbox.Policy{Level: sandbox.None, Limits: sandbox.Limits{MemoryMB: 64}}, "true", 0),
		try("CPU limits", "enforced by a cgroup", sandbox.Policy{Level: sandbox.None, Limits: sandbox.Limits{CPUs: 1}}, "true", 0),
		try("process limits", "enforced by a cgroup", sandbox.Policy{Level: sandbox.None, Limits: sandbox.Limits{Processes: 16}}, "true", 0),
	}
}

func tryStep(ctx context.Context, runner *sandbox.Runner, p sandbox.Policy, script string, wantExit int) (err error) {
	if p.Workspace, err = os.MkdirTemp("", "autonomic-doctor-"); err != nil {
		return err
	}
	defer os.RemoveAll(p.Workspace)
	var output bytes.Buffer
	result, err := runner.Run(ctx, p, sandbox.Command{Argv: []string{"bash", "-e", "-c", script}, Stdout: &output, Stderr: &output})
	if err == nil && result.ExitCode != wantExit {
		err = fmt.Errorf("a trial step ended with status %d, not %d: %s", result.ExitCode, wantExit, strings.TrimSpace(output.String()))
	}
	return err
}
