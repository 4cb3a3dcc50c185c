package activities

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"autonomic/activities/model"
	"autonomic/activities/record"
	"autonomic/workflows/graph"
)

// shownPrompt is the most of a prompt's text that the journal and an approver get, in tokens.
const shownPrompt = 4000

func (s *step) promptAction(context.Context) (*action, error) {
	spec, scope := s.node.Prompt, s.scope()
	text, err := spec.Text.Render(scope)
	if err != nil {
		return nil, endAs(record.Failed, "%v", err)
	}
	a := &action{text: "prompt: " + model.Excerpt(s.outboundMasker().String(text), shownPrompt), plan: s.node.Plan}
	files, err := spec.Files.Render(scope)
	if err != nil {
		return nil, endAs(record.Failed, "%v", err)
	}
	images, err := spec.Images.Render(scope)
	if err != nil {
		return nil, endAs(record.Failed, "%v", err)
	}
	if len(files)+len(images) > 0 {
		a.text += detail("files", strings.Join(append(files, images...), ", "))
	}
	a.do = func(ctx context.Context, startSeq int) (*record.Result, error) {
		return s.logged(startSeq, func(stdout, stderr io.Writer) (any, error) {
			asker, err := s.newAsker(len(spec.Images) > 0, model.Window{Question: spec.Budget, Answer: spec.MaxTokens})
			if err != nil {
				return nil, err
			}
			asker.text, asker.reasoning = stdout, stderr
			return asker.prompt(ctx, files, images)
		})
	}
	return a, nil
}

// prompt returns a prompt node's results.
func (a *asker) prompt(ctx context.Context, files, images []string) (any, error) {
	spec := a.node.Prompt
	workspace, err := model.OpenWorkspace(a.frame.dir, a.Config.Home)
	if err != nil {
		return nil, err
	}
	defer workspace.Close()
	question, err := a.question(ctx, workspace, files, images)
	if err != nil {
		return nil, err
	}
	form, err := formOf(spec)
	if err != nil {
		return nil, err
	}
	answer, err := a.answer(ctx, question, form, cmp.Or(spec.Attempts, defaultAttempts), 0)
	if err != nil {
		return nil, err
	}
	results := map[string]any{"text": answer, "json": nil, "usage": a.spent()}
	if json.Valid([]byte(answer)) {
		results["json"] = json.RawMessage(answer)
	}
	return results, nil
}

func (s *step) question(ctx context.Context, workspace *model.Workspace, files, images []string) (q *model.Question, err error) {
	spec := s.node.Prompt
	q = &model.Question{}
	if q.System, err = questionParts(spec.System, s.scope()); err != nil {
		return nil, err
	}
	if q.Text, err = s.recalled(ctx, spec.Context); err != nil {
		return nil, err
	}
	text, err := questionParts(spec.Text, s.scope())
	if err != nil {
		return nil, err
	}
	q.Text = append(q.Text, text...)
	pictures, err := workspace.Files(images)
	if err == nil {
		q.Images, err = pictures.Images()
	}
	if err != nil {
		return nil, fmt.Errorf("images: %w", err)
	} else if len(spec.Images) > 0 && len(q.Images) == 0 {
		return nil, fmt.Errorf("images: the list is empty, so the model would have nothing to look at; guard the node with `when`")
	}
	if q.Files, err = workspace.Files(files); err != nil {
		return nil, fmt.Errorf("files: %w", err)
	} else if len(q.Files.Unmatched) > 0 {
		err = s.note("files: nothing matches %s", strings.Join(q.Files.Unmatched, ", "))
	}
	return q, err
}

func formOf(spec *graph.Prompt) (model.Form, error) {
	switch spec.Output {
	case graph.OutputJSON:
		return model.JSON(spec.Schema)
	case graph.OutputCommand:
		return model.Code(spec.Language), nil
	case graph.OutputPatch:
		return model.Patch(), nil
	}
	return model.Text(), nil
}
