package activities

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
)

const (
	startTreeMemo = "tree"
	maxDiffBytes  = 16 << 20
)

// snapshotScript names the workspace's files as a git tree. The index and new objects go to $STORE, so
// the user's repository stays as it is, and a folder that is none has one of its own there.
const snapshotScript = `
mkdir -p "$STORE"
export GIT_INDEX_FILE=$STORE/index
if [ ! -d "$STORE/objects" ]; then
  if index=$(env -u GIT_INDEX_FILE git rev-parse --git-path index 2>/dev/null) && ! git check-ignore -q .; then
    [ ! -f "$index" ] || cp -p "$index" "$STORE/index"
  else
    git init -q --bare "$STORE/git"
    mkdir -p "$STORE/git/info"
    printf '%s\n' node_modules/ target/ .venv/ venv/ __pycache__/ >"$STORE/git/info/exclude"
  fi
  mkdir "$STORE/objects"
fi
if [ -d "$STORE/git" ]; then export GIT_DIR=$STORE/git GIT_WORK_TREE=$PWD; fi
GIT_ALTERNATE_OBJECT_DIRECTORIES=$(git rev-parse --path-format=absolute --git-path objects)
export GIT_ALTERNATE_OBJECT_DIRECTORIES GIT_OBJECT_DIRECTORY=$STORE/objects
rm -f "$STORE/index.lock"
# Status 1 means that some file could not be read.
git -c core.splitIndex=false -c core.safecrlf=false add --all --ignore-errors . || [ $? = 1 ]
tree=$(git write-tree)
if [ -z "$SINCE" ]; then
  echo "$tree"
else
  git diff-tree -r -p --binary --relative --no-ext-diff --no-textconv "$SINCE" "$tree"
fi
`

// markStart notes the workspace's files as an agent finds them, so that its diff holds no earlier change.
func (s *step) markStart(ctx context.Context) error {
	if marked, err := s.recall(startTreeMemo, new("")); marked || err != nil {
		return err
	}
	tree, err := s.snapshot(ctx, "")
	if err != nil {
		return fmt.Errorf("cannot note the workspace's files, for which an agent needs git: %w", err)
	}
	return s.remember(startTreeMemo, strings.TrimSpace(tree))
}

func (s *step) diffSinceStart(ctx context.Context) (string, error) {
	var tree string
	if _, err := s.recall(startTreeMemo, &tree); err != nil {
		return "", err
	}
	diff, err := s.snapshot(ctx, tree)
	if errors.Is(err, errCut) {
		return "", fmt.Errorf("its diff is larger than the limit of %d MiB; have git ignore what it builds", maxDiffBytes>>20)
	} else if err != nil {
		return "", fmt.Errorf("cannot make its diff: %w", err)
	}
	return s.masker().String(diff), nil
}

func (s *step) snapshot(ctx context.Context, since string) (string, error) {
	store := filepath.Join(s.Dir(), "agents", fmt.Sprintf("%.8x", sha256.Sum256([]byte(s.key))))
	return s.inspectWithStore(ctx, store, snapshotScript, maxDiffBytes, "SINCE="+since)
}
