package immune

import (
	"fmt"
	"net/url"
)

// SARIF returns the report as a SARIF 2.1.0 log, ready to be encoded as JSON.
func (r *Report) SARIF() map[string]any {
	type object = map[string]any
	// Code-scanning services rank by a CVSS-like number; these are the lower bounds of the ratings.
	scores := map[string]string{"CRITICAL": "9.0", "HIGH": "7.0", "UNRATED": "7.0", "MEDIUM": "4.0", "LOW": "0.1"}
	locate := func(file string, line int) []object {
		return []object{{"physicalLocation": object{
			"artifactLocation": object{"uri": (&url.URL{Path: file}).String()},
			"region":           object{"startLine": max(line, 1)},
		}}}
	}
	rules, results, notes, described := []object{}, []object{}, []object{}, map[string]bool{}
	for _, f := range r.Findings {
		if !described[f.ID] {
			properties := object{"tags": []string{"security"}}
			if score, rated := scores[f.Severity]; rated {
				properties["security-severity"] = score
			}
			described[f.ID], rules = true, append(rules, object{
				"id":               f.ID,
				"shortDescription": object{"text": f.Title() + " " + f.Summary},
				"helpUri":          "https://osv.dev/vulnerability/" + url.PathEscape(f.ID),
				"properties":       properties,
			})
		}
		result := object{
			"ruleId":              f.ID,
			"level":               "warning",
			"message":             object{"text": fmt.Sprintf("%s %s has %s (%s): %s. Fix: %s.", f.Name, f.Version, f.Title(), f.Severity, f.Reason, f.Remedy())},
			"locations":           locate(f.Manifest, f.Line),
			"partialFingerprints": object{"finding/v1": f.Key()},
		}
		if f.Blocking {
			result["level"] = "error"
		}
		if f.Exception != nil {
			result["suppressions"] = []object{{"kind": "external", "justification": f.Exception.Reason}}
		}
		results = append(results, result)
	}
	for _, u := range r.Unchecked {
		notes = append(notes, object{"level": "note", "message": object{"text": "not checked: " + u.String()}, "locations": locate(u.Manifest, 0)})
	}
	return object{
		"$schema": "https://json.schemastore.org/sarif-2.1.0.json",
		"version": "2.1.0",
		"runs": []object{{
			"tool":        object{"driver": object{"name": "autonomic", "rules": rules}},
			"invocations": []object{{"executionSuccessful": true, "toolExecutionNotifications": notes}},
			"results":     results,
		}},
	}
}
