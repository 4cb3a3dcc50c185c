package activities

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"autonomic/activities/muscle/workspace"
	"autonomic/sandbox"
)

const (
	// baseMemo holds the commit from which a private checkout was made.
	baseMemo = "base"

	maxChangesBytes = 1 << 20
	changesTimeout  = time.Minute
)

// changesScript shows commits and uncommitted work apart, since a push sends the one and a deploy the
// other. The summaries come first, in case the rest is cut. --text defeats attributes that hide a diff.
const changesScript = `
show="--no-ext-diff --no-textconv --no-color"
if head=$(git rev-parse -q --verify HEAD); then
  echo "Branch $(git branch --show-current | grep . || echo '(none)') at $head"
  git remote -v | sed -n 's,://[^/@]*@,://,; s/^\(.*\)\t\(.*\) (push)$/Remote \1 is \2/p'
else
  head=$(git hash-object -t tree /dev/null) none=1
fi
index=$(git rev-parse --git-path index) objects=$(git rev-parse --path-format=absolute --git-path objects)
scratch=$(mktemp -d) && trap 'rm -rf "$scratch"' EXIT
if [ -f "$index" ]; then cp -p "$index" "$scratch/index"; fi
export GIT_INDEX_FILE=$scratch/index GIT_OBJECT_DIRECTORY=$scratch GIT_ALTERNATE_OBJECT_DIRECTORIES=$objects
git add --all --intent-to-add . 2>/dev/null || true
for detail in --stat "--patch --text"; do
  [ -n "$none" ] || git log $show $detail --diff-merges=first-parent --format='%nCommit %H: %s' "${BASE:+$BASE..}HEAD" --
  git diff $show $detail "$head" -- . | sed '1i\\nNot committed:'
done
`

// changes describes for an approver what the run has done to its repository.
func (s *step) changes(ctx context.Context) string {
	if !workspace.InRepository(s.frame.dir) {
		return ""
	}
	base := s.Header().Commit
	for in := s.frame; ; in = in.owner.frame {
		if in.owner == nil {
			break
		} else if in.owner.node.Child != nil && in.checkout != "" {
			_, _ = in.owner.recall(baseMemo, &base)
			break
		}
	}
	ctx, cancel := context.WithTimeout(ctx, changesTimeout)
	defer cancel()
	text, err := s.inspect(ctx, changesScript, maxChangesBytes, "BASE="+base)
	switch {
	case errors.Is(err, errCut):
		return fmt.Sprintf("%s\n[The rest is cut at %d MiB. Read it in %s.]", text, maxChangesBytes>>20, s.frame.dir)
	case err != nil:
		return fmt.Sprintf("%s\n[The changes cannot be shown: %v. Read them in %s.]", text, err, s.frame.dir)
	}
	return text
}

var errCut = errors.New("the output was cut")

// inspect runs a script of the engine's own over the workspace, read-only. It runs in the sandbox
// because git obeys what a repository holds.
func (s *step) inspect(ctx context.Context, script string, limit int64, env ...string) (string, error) {
	text, err := s.inspectWithStore(ctx, "", script, limit, env...)
	return strings.TrimSpace(text), err
}

// inspectWithStore gives the script a folder that lasts, as $STORE.
func (s *step) inspectWithStore(ctx context.Context, store, script string, limit int64, env ...string) (string, error) {
	p, _ := s.plan()
	policy := sandbox.Policy{
		Level: sandbox.Seccomp, Workspace: s.frame.dir, ReadOnlyWorkspace: true, Home: store,
		Programs: []string{"git"}, CallerEnv: p.Env, Limits: sandbox.Limits{OutputBytes: limit},
	}
	if p.DefaultSandbox == string(sandbox.None) && s.Sandbox.Check(policy) != nil {
		policy.Level, policy.ReadOnlyWorkspace = sandbox.None, false // the user chose this for a machine with no sandbox
		env = append(env, "STORE="+store)
	} else {
		env = append(env, "STORE="+sandbox.HomeDir)
	}
	var stdout, stderr bytes.Buffer
	result, err := s.Sandbox.Run(ctx, policy, sandbox.Command{Argv: sandbox.Bash(script).Argv, Env: env, Stdout: &stdout, Stderr: &stderr})
	switch {
	case result.Limit == sandbox.LimitOutput:
		err = errCut
	case err == nil && result.ExitCode != 0:
		err = fmt.Errorf("exit status %d: %s", result.ExitCode, clip(strings.TrimSpace(result.Violation+stderr.String()), 500))
	}
	return stdout.String(), err
}
