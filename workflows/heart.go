package workflows

import (
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"
)

// Names of the heart's workflow and its activities.
const (
	HeartType          = "heart"
	PruneRunsActivity  = "prune_runs"
	PruneFactsActivity = "prune_facts"
)

// Beat counts what one beat of the heart took out.
type Beat struct {
	Runs  int         `json:"runs"`
	Facts PrunedFacts `json:"facts"`
}

// PrunedFacts counts the facts that went to the archive.
type PrunedFacts struct {
	Expired int `json:"expired"`
	Evicted int `json:"evicted"`
}

// Heart is one beat. Runs go first, since their sessions' facts follow them, but a failure there stops nothing.
func Heart(ctx workflow.Context) (Beat, error) {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		StartToCloseTimeout: 6 * time.Hour,
		HeartbeatTimeout:    HeartbeatTimeout,
		RetryPolicy:         &temporal.RetryPolicy{MaximumAttempts: 2}, // then the next beat tries
	})
	var beat Beat
	runsErr := workflow.ExecuteActivity(ctx, PruneRunsActivity).Get(ctx, &beat.Runs)
	if err := workflow.ExecuteActivity(ctx, PruneFactsActivity).Get(ctx, &beat.Facts); err != nil {
		return beat, err
	}
	return beat, runsErr
}
