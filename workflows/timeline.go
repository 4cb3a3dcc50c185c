package workflows

import (
	"errors"
	"time"
)

// forever stands for no limit, where Temporal wants one.
const forever = 10 * 365 * 24 * time.Hour

// stepActivityFor puts a node's name in its activity type. The Web UI's timeline labels a local
// activity with its type, and ignores its summary. The worker's dynamic activity takes all such types.
func stepActivityFor(key string) string {
	if key == "" {
		return StepActivity
	}
	return StepActivity + " • " + summary(key)
}

// HasValues and Get make a Step a converter.EncodedValues. A dynamic activity takes nothing else, and
// the SDK hands a local activity its argument as it is.
func (Step) HasValues() bool { return true }

// Get copies the step into a *Step.
func (s Step) Get(into ...any) error {
	if len(into) == 1 {
		if step, ok := into[0].(*Step); ok {
			*step = s
			return nil
		}
	}
	return errors.New("a step decodes into one *Step")
}
