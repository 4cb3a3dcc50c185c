package graph

import (
	"slices"
	"testing"
)

func TestScheduleLinesMeanWhatCronMeans(t *testing.T) {
	t.Parallel()
	for cron, want := range map[string][]string{
		"@daily":         {"@daily"},
		"0  3 ? * 1":     {"0 3 * * 1"},
		"0 3 */2 * mon":  {"0 3 */2 * mon"},
		"0 3 1,15 * 1-5": {"0 3 1,15 * *", "0 3 * * 1-5"},
	} {
		if got := (Schedule{Cron: cron}).Lines(); !slices.Equal(got, want) {
			t.Errorf("%q: got %q, want %q", cron, got, want)
		}
	}
}
