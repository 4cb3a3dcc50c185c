package memory

import (
	"cmp"
	"strings"
	"time"
)

// SetTimes reads ValidFrom and InvalidAt as people write them. See parseTime.
func (f *Fact) SetTimes(validFrom, invalidAt string, now time.Time) (err error) {
	if f.ValidFrom, err = parseTime("valid_from", validFrom, now); err == nil {
		f.InvalidAt, err = parseTime("invalid_at", invalidAt, now)
	}
	return err
}

// parseTime reads an ISO 8601 date or time, which is UTC unless it names a zone, or a span from
// now such as 90m, 12h or 30d. An empty text gives the zero time.
func parseTime(field, text string, now time.Time) (time.Time, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return time.Time{}, nil
	}
	if span, ok := parseSpan(strings.ToLower(strings.ReplaceAll(text, " ", ""))); ok {
		return now.Add(span), nil
	}
	iso := strings.ReplaceAll(strings.Replace(strings.ToUpper(text), " ", "T", 1), " ", "")
	for _, clock := range []string{"T15:04:05", "T15:04", ""} {
		for _, zone := range []string{"Z07:00", "Z0700", "Z07", "UTC", ""} {
			if t, err := time.Parse(time.DateOnly+clock+zone, iso); err == nil && t.UTC().Year() > 1 && t.UTC().Year() <= 9999 {
				return t, nil
			}
		}
	}
	return time.Time{}, invalid("%s: %q is not a time; write 2027-03-31, 2027-03-31T12:00:00Z, or a span from now such as 12h or 30d", field, text)
}

// parseSpan reads one of Go's durations, which may begin with up to a century of days.
func parseSpan(text string) (time.Duration, bool) {
	var whole time.Duration
	if days, rest, ok := strings.Cut(text, "d"); ok {
		hours, err := time.ParseDuration(days + "h")
		if err != nil || hours.Abs() > 36_500*time.Hour {
			return 0, false
		}
		whole, text = 24*hours, cmp.Or(rest, "0s")
	}
	span, err := time.ParseDuration(text)
	return whole + span, err == nil && text != "0"
}
