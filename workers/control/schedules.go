package control

import "time"

// The calls about schedules. PathSchedule takes a pinned.Workflow, and the others a name.
const (
	PathSchedule         = "/schedule/add"
	PathDescribeSchedule = "/schedule/describe"
	PathUnschedule       = "/schedule/remove"
)

// Timetable is what Temporal knows of a schedule.
type Timetable struct {
	Next   time.Time `json:"next,omitzero"`
	Paused bool      `json:"paused"`
	Runs   int       `json:"runs"`
	// Skipped counts the times that started no run of their own.
	Skipped int    `json:"skipped"`
	LastRun string `json:"last_run,omitempty"`
}
