package activities

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"autonomic/activities/mouth/validator"
	"autonomic/activities/record"
)

// execAction resolves generated code, which the validator must pass first.
func (s *step) execAction(context.Context) (*action, error) {
	spec := s.node.Exec
	code, err := spec.Code.Text(s.scope())
	if err != nil {
		return nil, endAs(record.Failed, "%v", err)
	}
	if s.state().Start == nil { // once it has run, the scripts that it names may have changed
		if err := s.validateCode(spec.Language, code); err != nil {
			return nil, err
		}
	}
	return s.command(spec.Language, code, true)
}

// validateCode judges what a model wrote, with the workspace's scripts that it starts.
func (s *step) validateCode(language, code string) error {
	var started time.Time
	s.Look(func(v *record.View) { started = v.Started })
	if s.frame.checkout != "" {
		started = s.Node(record.ScanKey).Ended // the checkout's files are younger than the run
	}
	return s.validated(code, s.validator.CheckWorkspace(language, code, s.frame.dir, started))
}

// rejection is the validator's refusal.
type rejection struct{ validator.Verdict }

func (r *rejection) Error() string {
	return fmt.Sprintf("the validator rejected it (%s): %s", r.Rule, r.Message)
}

func (r *rejection) Unwrap() error { return endAs(record.Failed, "%s", r.Error()) }

// validated turns the verdict on what a model wrote into nil or a *rejection, which it logs once.
func (s *step) validated(code string, verdict validator.Verdict) error {
	if verdict.OK || !s.Config.Validation() {
		return nil
	}
	masker, logged := s.masker(), fmt.Sprintf("rejected %x", sha256.Sum256([]byte(code)))
	err := s.Update(func(v *record.View) []record.Entry {
		if _, done := v.Memo(s.key, logged); done {
			return nil
		}
		return []record.Entry{
			{Kind: record.CodeRejected, Key: s.key, Rejection: &record.Rejection{
				Code: clip(masker.String(code), maxArgument), Rule: verdict.Rule, Message: masker.String(verdict.Message),
			}},
			{Kind: record.Memoised, Key: s.key, Name: logged},
		}
	})
	if err != nil {
		return err
	}
	return &rejection{verdict}
}
