package activities

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"autonomic/activities/model"
	"autonomic/activities/mouth/validator"
	"autonomic/activities/record"
)

const regeneratedMemo = "regenerated"

// regenerated is the code that on_reject last asked for.
type regenerated struct {
	Code  string
	Times int
}

// execAction resolves generated code, which the validator must pass first.
func (s *step) execAction(ctx context.Context) (*action, error) {
	spec := s.node.Exec
	code, err := spec.Code.Text(s.scope())
	if err != nil {
		return nil, endAs(record.Failed, "%v", err)
	}
	latest := regenerated{Code: code}
	if _, err := s.recall(regeneratedMemo, &latest); err != nil {
		return nil, err
	}
	for s.state().Start == nil { // once it has run, the scripts that it names may have changed
		err := s.validateCode(spec.Language, latest.Code)
		if err == nil {
			break
		}
		refused, rejected := errors.AsType[*rejection](err)
		if !rejected || spec.OnReject == nil {
			return nil, err
		} else if latest.Times >= spec.OnReject.Max {
			return nil, endAs(record.Failed, "after %s, %v", counted(latest.Times, "regeneration"), err)
		}
		if latest, err = s.regenerate(ctx, latest, refused); err != nil {
			return nil, err
		}
	}
	return s.command(spec.Language, latest.Code, true)
}

// regenerate asks the model for code to replace what the validator rejected.
func (s *step) regenerate(ctx context.Context, last regenerated, refused *rejection) (next regenerated, err error) {
	spec, scope := s.node.Exec, s.scope()
	scope.Rejection = refused.Rule + ": " + refused.Message
	request, err := questionParts(spec.OnReject.Prompt, scope)
	if err != nil {
		return next, err
	}
	text := append(s.originalTask(), model.Part{Text: "This code was rejected:\n"}, model.Part{Text: last.Code, Source: "the rejected code"})
	if !slices.ContainsFunc(request, func(part model.Part) bool { return strings.Contains(part.Text, refused.Message) }) {
		text = append(text, model.Part{Text: "\n\nThe reason:\n"}, model.Part{Text: scope.Rejection, Source: "rejection"})
	}
	asker, err := s.newAsker(false, model.Window{})
	if err != nil {
		return next, err
	}
	ctx, cancel := s.withTimeouts(ctx, &action{})
	defer cancel()
	next.Times = last.Times + 1
	question := &model.Question{Text: slices.Concat(text, []model.Part{{Text: "\n\n"}}, request)}
	if next.Code, err = asker.answer(ctx, question, model.Code(spec.Language), defaultAttempts, next.Times); err != nil {
		return next, fmt.Errorf("on_reject: %w", err)
	}
	if err := s.note("regeneration %d of %d gave: %s", next.Times, spec.OnReject.Max, clip(next.Code, 2000)); err != nil {
		return next, err
	}
	return next, s.remember(regeneratedMemo, next)
}

// originalTask repeats the text of the prompt that the code came from, if it came from one.
func (s *step) originalTask() []model.Part {
	for _, id := range s.node.Exec.Code.Nodes() {
		for in := s.frame; in != nil; in = in.outer {
			if source := in.step(s.session, id); source.node != nil && source.node.Prompt != nil && !source.isFan() {
				task, _ := questionParts(source.node.Prompt.Text, source.scope()) // it has been rendered once already
				return slices.Concat([]model.Part{{Text: "The task was:\n"}}, task, []model.Part{{Text: "\n\n"}})
			}
		}
	}
	return nil
}

// validateCode judges what a model wrote, with the workspace's scripts that it starts.
func (s *step) validateCode(language, code string) error {
	var started time.Time
	s.Look(func(v *record.View) { started = v.Started })
	if s.frame.checkout != "" {
		started = s.Node(record.ScanKey).Ended // the checkout's files are younger than the run
	} else if p, _ := s.plan(); !p.ModelSince.IsZero() {
		started = p.ModelSince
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
