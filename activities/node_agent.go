package activities

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"autonomic/activities/model"
	"autonomic/activities/record"
	"autonomic/workflows"
)

const defaultMaxTurns = 30

// An agent holds steps, as a loop does: `turn-3` asks the model, and `run-3-1` is the first call in
// its reply. The replies are the agent's memos, and its passes count the turns.

func turnName(turn int) string { return fmt.Sprint("turn-", turn) }

func (s *step) maxTurns() int { return cmp.Or(s.node.Agent.MaxTurns, defaultMaxTurns) }

// agentAction describes a guarded agent.
func (s *step) agentAction() (*action, error) {
	goal, err := s.node.Agent.Goal.Render(s.scope())
	if err != nil {
		return nil, err
	}
	settings, err := s.command("bash", "", false) // its text is the environment and input that each command gets
	if err != nil {
		return nil, err
	}
	text := "let a model read, edit and run commands for up to " + counted(s.maxTurns(), "turn") + detail("goal", goal) + settings.text
	return &action{text: text, plan: s.node.Plan}, nil
}

// agent advances an agent, or one of the steps inside it.
func (s *step) agent(ctx context.Context) (*record.Result, error) {
	if s.call != "" {
		a, err := s.callAction()
		if err != nil {
			return nil, err
		}
		return s.perform(ctx, a)
	}
	if err := s.begin(ctx); err != nil {
		return nil, err
	}
	if err := s.markStart(ctx); err != nil {
		return nil, err
	}
	result, summary, err := s.takeTurns(ctx)
	if err != nil {
		return nil, err
	}
	// An agent that gave up leaves its diff too.
	diff, err := s.diffSinceStart(ctx)
	if err != nil && (result.State == record.Succeeded || passing(err)) {
		return nil, err
	}
	result.Fields, err = s.Encode(map[string]any{"text": summary, "diff": diff, "usage": s.spent()})
	return result, err
}

// takeTurns goes on until a step inside the agent must run, or the agent has ended.
func (s *step) takeTurns(ctx context.Context) (result *record.Result, summary string, err error) {
	for p, err := s.passes(); ; err = s.remember(passesMemo, p) {
		if err != nil {
			return nil, "", err
		}
		if s.callStep(turnName(p.Current)).state().State == "" {
			if err := s.mayTakeTurn(p); passing(err) {
				return nil, "", err
			} else if err != nil {
				return &record.Result{State: record.Failed, Error: err.Error()}, "", nil
			}
		}
		turn, err := s.turn(p.Current)
		if err != nil {
			return nil, "", err
		}
		for _, inner := range turn.steps {
			if ended := inner.state().Result; ended == nil {
				next := &workflows.Enter{Prefix: s.key + ".", Nodes: []workflows.Child{{ID: inner.call}}}
				return nil, "", cmp.Or(context.Cause(ctx), error(&pause{workflows.Outcome{Enter: next}}))
			} else if inner.haltsAgent() {
				return &record.Result{State: ended.State, Error: inner.call + ": " + ended.Error, Fault: ended.Fault}, "", nil
			}
		}
		if summary, finished := turn.finished(); finished {
			return &record.Result{State: record.Succeeded}, summary, nil
		}
		p.Current++
	}
}

func (s *step) mayTakeTurn(p passes) error {
	if p.Current-p.First >= s.maxTurns() {
		return fmt.Errorf("gave up: it had not finished after %s, its max_turns", counted(s.maxTurns(), "turn"))
	}
	left, err := s.tokensLeft(p)
	if err == nil && left <= 0 {
		err = fmt.Errorf("gave up: it had not finished after %d tokens, its max_tokens", s.node.Agent.MaxTokens)
	}
	return err
}

// tokensLeft counts from the first turn of this attempt.
func (s *step) tokensLeft(p passes) (int, error) {
	spent := s.spent()
	if s.node.Agent.MaxTokens == 0 {
		return 1 << 30, nil
	}
	name, before := fmt.Sprint("tokens before turn ", p.First), spent.Input+spent.Output
	known, err := s.recall(name, &before)
	if err == nil && !known {
		err = s.remember(name, before)
	}
	return s.node.Agent.MaxTokens - (spent.Input + spent.Output - before), err
}

// haltsAgent reports whether an inner step has ended in a way that the model cannot be left to mend.
func (s *step) haltsAgent() bool {
	result := s.state().Result
	if result == nil || result.State == record.Succeeded {
		return false
	}
	unknown := s.request(record.Unknown)
	return result.State != record.Failed || result.Fault || strings.HasPrefix(s.call, "turn-") || unknown != nil && !unknown.Approved()
}

// turn is one of an agent's turns, as far as it has come.
type turn struct {
	model.Reply
	// steps are the turn's own, and then one for each call before any to finish.
	steps []*step
}

func (s *step) turn(number int) (*turn, error) {
	t := &turn{steps: []*step{s.callStep(turnName(number))}}
	if _, err := s.recall(turnName(number), &t.Reply); err != nil {
		return nil, err
	}
	for i, call := range t.Calls {
		if call.Name == model.Finish {
			break
		}
		name := "call" // a model's own words never become a key
		if slices.ContainsFunc(s.tools(), func(tool model.Tool) bool { return tool.Name == call.Name }) {
			name = call.Name
		}
		t.steps = append(t.steps, s.callStep(fmt.Sprintf("%s-%d-%d", name, number, i+1)))
	}
	return t, nil
}

func (s *step) tools() []model.Tool { return model.Tools(s.node.Agent.Context != nil) }

// finished reports whether a turn whose steps have ended is the last: an answer in words, or a
// call to finish that no failure came before.
func (t *turn) finished() (summary string, finished bool) {
	if len(t.Calls) == 0 {
		return t.Text, !t.Cut && strings.TrimSpace(t.Text) != ""
	}
	if len(t.steps) > len(t.Calls) || slices.ContainsFunc(t.steps, func(s *step) bool { return s.state().State != record.Succeeded }) {
		return "", false
	}
	arguments, _ := t.Calls[len(t.steps)-1].Parse()
	summary, _ = arguments.Text("summary")
	return cmp.Or(summary, t.Text), true
}

// agent rewinds the step that halted an agent, and gives it its turns and tokens anew.
func (r *rewind) agent(s *step) {
	p, err := s.passes()
	turn, unread := s.turn(p.Current)
	if errors.Join(err, unread) != nil {
		return // the agent meets the same error
	}
	for _, inner := range turn.steps {
		if inner.haltsAgent() {
			r.Forget = append(r.Forget, inner.key)
		}
	}
	r.restart(s.key, passes{p.Current, p.Current})
}
