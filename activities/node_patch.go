package activities

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"autonomic/activities/muscle/patch"
	"autonomic/activities/record"
)

func (s *step) patchAction() (*action, error) {
	text, err := s.node.Patch.Text(s.scope())
	if err != nil {
		return nil, endAs(record.Failed, "%v", err)
	}
	return s.edit(text, func() (*patch.Change, error) { return patch.Plan(s.frame.dir, text, s.protectedFromEdits()) }), nil
}

// edit is a model's change to files. It passes the validator and the gate before any byte lands.
func (s *step) edit(text string, plan func() (*patch.Change, error)) *action {
	var change *patch.Change
	journal := func(startSeq int) string { return filepath.Join(s.Dir(), "patches", fmt.Sprint(startSeq)) }
	applied := func(paths []string) (*record.Result, error) {
		fields, err := s.Encode(map[string]any{"files": append([]string{}, paths...)})
		return &record.Result{State: record.Succeeded, Fields: fields}, err
	}
	return &action{
		text: text,
		plan: s.node.Plan,
		vet: func(ctx context.Context) (err error) {
			if change, err = plan(); err != nil {
				return err
			}
			if err := s.validateChange(change); err != nil {
				return err
			}
			_, err = s.clear(ctx, s.frame.dir, change.Files)
			return err
		},
		resume: func(context.Context) (*record.Result, error) {
			outcome, err := patch.Recover(journal(s.state().StartSeq))
			if err != nil {
				return nil, &record.WriteError{Err: err}
			} else if outcome.Applied {
				return applied(outcome.Paths)
			}
			return nil, nil //nolint:nilnil // none of it landed
		},
		do: func(_ context.Context, startSeq int) (*record.Result, error) {
			if err := change.Apply(journal(startSeq)); errors.Is(err, patch.ErrStale) {
				return nil, &pause{} // plan and scan it again
			} else if err != nil {
				return nil, err
			}
			return applied(change.Paths())
		},
	}
}

func (s *step) validateChange(change *patch.Change) error {
	root, err := os.OpenRoot(s.frame.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, path := range change.Paths() {
		after := change.Files[path]
		if after == nil {
			continue
		}
		before, _ := root.ReadFile(path) // a new file has none
		if err := s.validated(string(after), s.validator.CheckFile(path, before, after)); err != nil {
			return err
		}
	}
	return nil
}
