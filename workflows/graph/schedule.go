package graph

import (
	"fmt"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // a container may have no zone files

	"github.com/robfig/cron/v3"
)

// Positions in a cron line.
const (
	cronDay     = 2
	cronWeekday = 4
	cronFields  = 5
)

// Schedule says when a workflow starts by itself.
type Schedule struct {
	Cron     string `json:"cron"`
	Timezone string `json:"timezone"` // an IANA name; empty when the author gave none
}

// Check applies the rules of a workflow file to a schedule from elsewhere.
func (s Schedule) Check() error {
	if err := checkCron(nil, s.Cron); err != nil {
		return fmt.Errorf("cron %q: %w", s.Cron, err)
	}
	if err := checkTimezone(nil, s.Timezone); err != nil {
		return fmt.Errorf("time zone %q: %w", s.Timezone, err)
	}
	return nil
}

// Lines gives cron lines whose union, as Temporal reads them, means what Cron means to cron itself.
// Given both a day and a weekday, cron takes either, and Temporal only a date that is both.
func (s Schedule) Lines() []string {
	fields := strings.Fields(strings.ReplaceAll(s.Cron, "?", "*"))
	if len(fields) != cronFields || fields[cronDay][0] == '*' || fields[cronWeekday][0] == '*' {
		return []string{strings.Join(fields, " ")}
	}
	byDay, byWeekday := slices.Clone(fields), fields
	byDay[cronWeekday], byWeekday[cronDay] = "*", "*"
	return []string{strings.Join(byDay, " "), strings.Join(byWeekday, " ")}
}

func checkCron(_ *decoder, spec string) error {
	if strings.Contains(spec, "TZ=") {
		return remedy("give the time zone as `schedule: {cron: ..., timezone: ...}`")
	}
	// Temporal, like most crons, also takes 7 for Sunday.
	if fields := strings.Fields(spec); len(fields) == cronFields {
		fields[cronWeekday] = strings.ReplaceAll(fields[cronWeekday], "7", "6")
		spec = strings.Join(fields, " ")
	}
	times, err := cron.ParseStandard(spec)
	if err != nil {
		return fmt.Errorf(`write minute, hour, day, month and weekday, as in "0 3 * * *" (%w)`, err)
	}
	if times.Next(time.Unix(0, 0).UTC()).IsZero() {
		return remedy("that date never comes, so change its day or month")
	}
	return nil
}

func checkTimezone(_ *decoder, name string) error {
	if _, err := time.LoadLocation(name); err != nil || name == "Local" {
		return remedy("use an IANA name such as Europe/Paris or UTC")
	}
	return nil
}
