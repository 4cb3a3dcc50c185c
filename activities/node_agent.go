package activities

import (
	"context"

	"autonomic/activities/record"
)

func (s *step) agent(context.Context) (*record.Result, error) { return nil, notBuilt(s.node) }

// agentAction describes a guarded agent.
func (s *step) agentAction() (*action, error) { return nil, notBuilt(s.node) }
