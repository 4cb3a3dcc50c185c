package osv

import (
	"strconv"
	"strings"

	cvss2 "github.com/pandatix/go-cvss/20"
	cvss30 "github.com/pandatix/go-cvss/30"
	cvss31 "github.com/pandatix/go-cvss/31"
	cvss4 "github.com/pandatix/go-cvss/40"
)

// Severity is a rating. A greater one is worse, and any rating replaces Unrated.
type Severity int

// The ratings of CVSS. Their numbers are part of the index's format.
const (
	Unrated Severity = iota
	Low
	Medium
	High
	Critical
)

func (s Severity) String() string {
	return [...]string{"UNRATED", "LOW", "MEDIUM", "HIGH", "CRITICAL"}[s]
}

// rate reads a word, a score or a CVSS vector. Anything else is Unrated.
func rate(value any) Severity {
	if score, ok := value.(float64); ok {
		return rateScore(score)
	}
	text, _ := value.(string)
	text = strings.TrimSpace(text)
	switch strings.ToUpper(text) {
	case "":
		return Unrated
	case "LOW", "NEGLIGIBLE":
		return Low
	case "MEDIUM", "MODERATE":
		return Medium
	case "HIGH", "IMPORTANT":
		return High
	case "CRITICAL":
		return Critical
	}
	if vector, err := cvss31.ParseVector(text); err == nil {
		return rateScore(vector.BaseScore())
	}
	if vector, err := cvss30.ParseVector(text); err == nil {
		return rateScore(vector.BaseScore())
	}
	if vector, err := cvss4.ParseVector(text); err == nil {
		return rateScore(vector.Score())
	}
	if vector, err := cvss2.ParseVector(text); err == nil {
		return min(rateScore(vector.BaseScore()), High) // version 2 has no higher rating
	}
	if score, err := strconv.ParseFloat(text, 64); err == nil {
		return rateScore(score)
	}
	return Unrated
}

func rateScore(score float64) Severity {
	switch {
	case score >= 9:
		return Critical
	case score >= 7:
		return High
	case score >= 4:
		return Medium
	case score >= 0:
		return Low
	default:
		return Unrated
	}
}
