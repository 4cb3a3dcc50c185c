package activities

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"autonomic/activities/model"
	"autonomic/activities/record"
	"autonomic/sandbox"
	"autonomic/workflows/graph"
)

const (
	defaultAttempts = 4
	// maxRefits is how often a question that overflows is cut further.
	maxRefits = 10
	// correctionTokens bounds what a model is shown of its own unusable answer, and of the reason.
	correctionTokens = 500
)

func (w *Worker) modelReady(node *graph.Node) (err error) {
	switch {
	case node.Prompt != nil && len(node.Prompt.Images) > 0:
		_, err = model.Vision(w.Config)
	case node.Prompt != nil || node.Agent != nil || node.Exec != nil && node.Exec.OnReject != nil:
		_, err = model.Chat(w.Config)
	}
	return err
}

// asker makes a step's model calls.
type asker struct {
	*step
	client *model.Client
	window model.Window
	// hider masks every secret of the home, since a file may hold one that the workflow never names.
	hider *sandbox.Masker
	// text and reasoning are the step's log, if it has begun.
	text, reasoning io.Writer
}

func (s *step) newAsker(vision bool, window model.Window) (*asker, error) {
	connect := model.Chat
	if vision {
		connect = model.Vision
	}
	client, err := connect(s.Config)
	if err != nil {
		return nil, fault(err)
	}
	client.Waiting = func(why string) { _ = s.note("%s", why) }
	return &asker{step: s, client: client, window: model.NewWindow(s.Config.LLM.ContextTokens, window), hider: s.outboundMasker()}, nil
}

// logged runs work with the step's two output streams, and adds them to its result.
func (s *step) logged(startSeq int, work func(stdout, stderr io.Writer) (fields any, err error)) (*record.Result, error) {
	masker := s.outboundMasker()
	stdout, stderr := s.Output(startSeq, record.Stdout), s.Output(startSeq, record.Stderr)
	maskedOut, maskedErr := masker.Writer(stdout), masker.Writer(stderr)
	fields, err := work(maskedOut, maskedErr)

	result := &record.Result{State: record.Succeeded}
	var lost [5]error
	lost[0], lost[1] = maskedOut.Close(), maskedErr.Close()
	result.Stdout, lost[2] = stdout.Finish()
	result.Stderr, lost[3] = stderr.Finish()
	if fields != nil {
		result.Fields, lost[4] = s.Encode(fields)
	}
	if unwritten := cmp.Or(lost[:]...); err == nil && unwritten != nil {
		return nil, &record.WriteError{Err: unwritten}
	}
	return result, err
}

// call asks the model, and cuts the question further for as long as the server says that it overflows.
func (a *asker) call(ctx context.Context, fit func(budget int) (*model.Request, error)) (*model.Reply, error) {
	var overflow *model.OverflowError
	for previous, refits := -1, 0; ; refits++ {
		request, err := fit(a.window.Question)
		if overflow != nil && !passing(err) && (err != nil || refits > maxRefits || request.Tokens()+a.window.Answer >= previous) {
			return nil, fmt.Errorf("%w; it cannot be cut further, so shorten it or give the server a larger context", overflow)
		} else if err != nil {
			return nil, err
		}
		request.MaxTokens, request.Text, request.Reasoning = a.window.Answer, a.text, a.reasoning
		reply, err := a.client.Complete(ctx, request)
		if !errors.As(err, &overflow) {
			return reply, a.withoutKeys(err)
		}
		previous, a.window = request.Tokens()+a.window.Answer, a.window.After(overflow, request.Tokens())
		if err := a.note("the question overflowed the model's context and was cut further; set [llm] context_tokens to the server's"); err != nil {
			return nil, err
		}
	}
}

// withoutKeys masks a server's error, which may repeat the key that it refused.
func (a *asker) withoutKeys(err error) error {
	if err != nil && a.hider.String(err.Error()) != err.Error() {
		return errors.New(a.hider.String(err.Error()))
	}
	return err
}

// paid returns the reply that the step holds under a name, and else gets, counts and stores one.
func (a *asker) paid(name string, get func() (*model.Reply, error)) (*model.Reply, error) {
	reply := &model.Reply{}
	if found, err := a.recall(name, reply); found || err != nil {
		return reply, err
	}
	reply, err := get()
	if err != nil {
		return nil, err
	}
	masker := a.masker()
	reply.Text = masker.String(reply.Text)
	for i := range reply.Calls {
		reply.Calls[i].Arguments = masker.String(reply.Calls[i].Arguments)
	}
	return reply, a.insist(func() error {
		value, err := a.Encode(reply)
		if err != nil {
			return err
		}
		usage := record.Usage{Input: reply.Input, Output: reply.Output}
		return a.Append(record.Entry{Kind: record.Memoised, Key: a.key, Name: name, Value: value, Usage: usage})
	})
}

// answer asks until it has a usable answer of this form. Replies are stored by what was asked and
// by round, so a step that is taken again pays only for those that it has not had.
func (a *asker) answer(ctx context.Context, question *model.Question, form model.Form, attempts, round int) (string, error) {
	question.Hide = a.hider.String
	question.System = append(question.System, model.Part{Text: "\n\n" + form.Instruction})
	asked, _, err := question.Fit(a.window.Question)
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode(asked); err != nil {
		return "", err
	}
	series, first := fmt.Sprintf("replies %d %x", round, hash.Sum(nil)), 0
	if _, err := a.recall(series, &first); err != nil {
		return "", err
	}
	var correction []model.Message
	for n := 1; ; n++ {
		reply, err := a.paid(fmt.Sprint(series, " ", first+n), func() (*model.Reply, error) {
			return a.call(ctx, func(budget int) (*model.Request, error) { return a.fit(question, form, correction, budget) })
		})
		if err != nil {
			return "", err
		}
		answer, flaw := usable(reply, form)
		if flaw == nil {
			return answer, nil
		} else if n == attempts {
			// A retry must get new replies, since these were the trouble.
			return "", cmp.Or(a.remember(series, first+n), fmt.Errorf("the model gave no usable answer in %s; the last: %w", counted(n, "attempt"), flaw))
		}
		if err := a.note("answer %d of %d was not usable: %s", n, attempts, clip(flaw.Error(), 500)); err != nil {
			return "", err
		}
		if a.text != nil {
			_, _ = io.WriteString(a.text, "\n")
		}
		if a.window.Crowded(reply) {
			a.makeRoom(question)
		}
		share := min(correctionTokens, a.window.Question/8)
		correction = []model.Message{
			{Role: model.Assistant, Text: cmp.Or(model.Excerpt(reply.Text, share), "(nothing)")},
			{Role: model.User, Text: "That answer cannot be used: " + model.Excerpt(flaw.Error(), share) + "\nAnswer again, in full."},
		}
	}
}

// makeRoom takes a quarter from the question for the answer, if the question can spare it.
func (a *asker) makeRoom(question *model.Question) {
	asked, _, _ := question.Fit(a.window.Question)
	smaller := (&model.Request{Messages: asked}).Tokens() * 3 / 4
	if _, _, err := question.Fit(smaller / 2); err == nil { // a correction must fit too
		a.window.Question = smaller
	}
}

func (a *asker) fit(question *model.Question, form model.Form, correction []model.Message, budget int) (*model.Request, error) {
	messages, cuts, err := question.Fit(budget - (&model.Request{Messages: correction}).Tokens())
	return &model.Request{Messages: slices.Concat(messages, correction), Schema: form.Schema}, cmp.Or(err, a.noteCuts(budget, cuts))
}

func (s *step) noteCuts(budget int, cuts []string) error {
	if len(cuts) == 0 {
		return nil
	}
	return s.note("to fit the prompt in %d tokens, the engine %s", budget, strings.Join(cuts, "; "))
}

func usable(reply *model.Reply, form model.Form) (string, error) {
	switch {
	case reply.Cut:
		return "", fmt.Errorf("it was cut off after %d tokens, by `max_tokens` or the end of the context, so it must be shorter", reply.Output)
	case strings.TrimSpace(reply.Text) == "":
		return "", errors.New("it is empty")
	}
	return form.Read(reply.Text)
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// questionParts renders a template for a question.
func questionParts(template *graph.Template, scope graph.Scope) ([]model.Part, error) {
	rendered, err := template.Parts(scope)
	if err != nil {
		return nil, endAs(record.Failed, "%v", err)
	}
	converted := make([]model.Part, len(rendered))
	for i, part := range rendered {
		converted[i] = model.Part(part)
	}
	return converted, nil
}

// recalled gives the facts that bear on a node's `context`, to stand before its text.
func (s *step) recalled(ctx context.Context, task *graph.Template) ([]model.Part, error) {
	text, err := task.Render(s.scope())
	if err != nil || task == nil {
		return nil, err
	}
	facts, err := s.routeTask(ctx, text)
	if err != nil || facts == "" {
		return nil, err
	}
	return []model.Part{{Text: facts, Source: "the facts from memory"}, {Text: "\n\n"}}, nil
}

func (s *step) spent() (usage record.Usage) {
	s.Look(func(v *record.View) { usage = v.Spent[s.key] })
	return usage
}
