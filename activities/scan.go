package activities

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"autonomic/activities/immune"
	"autonomic/activities/record"
	"autonomic/workflows/graph"
)

const (
	exceptionsMemo = "exceptions"
	baselineMemo   = "baseline"
	manifestsMemo  = "manifests"
	rescanAsked    = "rescan"

	// A held run scans again by itself, less often the longer it has waited.
	firstRescan, slowestRescan = 2 * time.Second, 10 * time.Minute
)

func (s *step) scanAtStart(ctx context.Context) (*record.Result, error) {
	if !s.Config.Immune.OSVScanEnabled {
		return &record.Result{State: record.Succeeded}, s.note("not scanned: [immune] osv_scan_enabled is false")
	}
	_, err := s.clear(ctx, s.frame.dir, nil)
	return &record.Result{State: record.Succeeded}, err
}

// gateAction scans even where the automatic scans are off, since the author asked for this one.
func (s *step) gateAction() *action {
	var report *immune.Report
	return &action{
		text: "gate: osv",
		vet: func(ctx context.Context) (err error) {
			report, err = s.scan(ctx, s.frame.dir, nil)
			return err
		},
		do: func(context.Context, int) (*record.Result, error) {
			fields, err := s.Encode(map[string]any{"findings": append([]immune.Finding{}, report.Findings...)})
			return &record.Result{State: record.Succeeded, Fields: fields}, err
		},
	}
}

// awaitClearance keeps an action from starting while the run is held, or while what a generated
// command did is unscanned.
func (s *step) awaitClearance(ctx context.Context, a *action) error {
	var hold *record.Request
	var unscanned, halted bool
	s.Look(func(v *record.View) {
		for id, key := range v.Open {
			if v.Requests[id].Kind == record.Hold && key != s.key {
				hold = v.Requests[id]
			}
		}
		unscanned, halted = len(v.Unscanned) > 0, v.Halted
	})
	own := s.request(record.Hold)
	switch {
	case halted && own == nil && (!s.always() || a.generated):
		return endAs(record.Skipped, "a security hold was rejected")
	case halted && own == nil:
	case hold != nil && (own == nil || own.Closed != nil):
		return s.await(hold, 0)
	case (unscanned || own != nil) && (a.plan.Sandbox != "" || a.plan.Effect):
		_, err := s.clear(ctx, s.frame.dir, nil)
		return err
	}
	return nil
}

// scanAfter scans after a generated command, and after any that may have resolved a manifest's ranges.
func (s *step) scanAfter(ctx context.Context, a *action, result *record.Result) error {
	var due bool
	s.Look(func(v *record.View) {
		due = v.Steps[s.key].Acted != nil || !v.Halted && (a.generated || v.Unresolved && a.plan.Sandbox != "")
	})
	if !due || !s.Config.Immune.OSVScanEnabled {
		return nil
	}
	if s.state().Acted == nil {
		result.Error = s.masker().String(result.Error)
		err := s.insist(func() error { return s.Append(record.Entry{Kind: record.ActionEnded, Key: s.key, Result: result}) })
		if err != nil {
			return err
		}
	}
	_, err := s.clear(ctx, s.frame.dir, nil)
	return err
}

// clear is scan, unless the automatic scans are off.
func (s *step) clear(ctx context.Context, dir string, overlay map[string][]byte) (*immune.Report, error) {
	if !s.Config.Immune.OSVScanEnabled {
		return &immune.Report{}, nil
	}
	return s.scan(ctx, dir, overlay)
}

// scan passes a workspace, as the overlay would leave it, through the gate, and holds the run on a blocking finding.
func (s *step) scan(ctx context.Context, dir string, overlay map[string][]byte) (*immune.Report, error) {
	hold := s.request(record.Hold)
	if hold != nil && hold.Closed != nil {
		if hold.Closed.Decision != nil && !hold.Approved() {
			return nil, endAs(record.Rejected, "the security hold was %s\n%s", refusal(hold), hold.Action)
		}
		hold = nil
	}
	report, err := s.report(ctx, dir, overlay)
	if err != nil && hold != nil {
		return nil, s.stayHeld(hold) // somebody is in the middle of mending it
	} else if err != nil {
		return nil, fault(err)
	}
	scan, blocking, err := s.weigh(report)
	if err != nil {
		return nil, err
	}
	if hold != nil {
		if slices.Equal(hold.Findings, scan.Blocking) || s.beingMended(dir) {
			return nil, s.stayHeld(hold)
		}
		reason := "a rescan passed"
		if len(blocking) > 0 {
			reason = "a rescan gave other findings"
		}
		if err := s.withdraw(hold, reason); err != nil {
			return nil, err
		} else if s.Request(hold.ID).Closed.Decision != nil {
			return nil, &pause{} // a person was quicker
		}
	}
	if err := s.Append(record.Entry{Kind: record.Scanned, Key: s.key, Scan: scan}); err != nil || len(blocking) == 0 {
		return report, err
	}
	return nil, s.hold(dir, scan, blocking)
}

func (s *step) report(ctx context.Context, dir string, overlay map[string][]byte) (*immune.Report, error) {
	p, _ := s.plan()
	exceptions := slices.Clone(p.Exceptions)
	if _, err := s.memo("", exceptionsMemo, &exceptions); err != nil {
		return nil, err
	}
	pinned := map[string][]byte{}
	maps.Copy(pinned, overlay)
	pinned[immune.ExceptionsFile] = exceptions
	return s.gate.Scan(ctx, dir, pinned)
}

// weigh finds what blocks this run: all that blocks a scan, less overrides and the baseline.
func (s *step) weigh(report *immune.Report) (scan *record.Scan, blocking []immune.Finding, err error) {
	scan = &record.Scan{Packages: len(report.Packages), Unresolved: report.Unresolved()}
	first := false
	if s.key == record.ScanKey && s.frame.workflow.Scan == graph.ScanNew {
		taken, err := s.recall(baselineMemo, new(bool))
		if err != nil {
			return nil, nil, err
		}
		first = !taken
	}
	s.Look(func(v *record.View) {
		for _, finding := range report.Blocking() {
			if _, accepted := v.Accepted[finding.Key()]; accepted {
				continue
			} else if first && !finding.Malware {
				scan.Baseline = append(scan.Baseline, finding.Key())
				continue
			}
			blocking, scan.Blocking = append(blocking, finding), append(scan.Blocking, finding.Key())
		}
	})
	scan.Blocking = distinct(scan.Blocking)
	if first {
		err = s.Append(record.Entry{Kind: record.Scanned, Key: s.key, Scan: scan},
			record.Entry{Kind: record.Memoised, Key: s.key, Name: baselineMemo})
		scan = &record.Scan{Packages: scan.Packages, Blocking: scan.Blocking, Unresolved: scan.Unresolved}
	}
	return scan, blocking, err
}

func (s *step) hold(dir string, scan *record.Scan, blocking []immune.Finding) error {
	var manifests []string
	for _, finding := range blocking {
		if _, err := os.Lstat(filepath.Join(dir, finding.Manifest)); err == nil {
			manifests = append(manifests, finding.Manifest)
		}
	}
	if err := s.remember(manifestsMemo, distinct(manifests)); err != nil {
		return err
	}
	request := s.newRequest(record.Hold, immune.Describe(blocking))
	request.Findings = scan.Blocking
	request.Message = fmt.Sprintf("Mend the dependencies in %s, and the run goes on once a rescan passes; "+
		"`autonomic retry %s` rescans now. Approving overrides exactly these findings, for this run.", dir, s.id)
	s.derived.Delete(rescanAsked)
	return s.ask(request, firstRescan)
}

func (s *step) stayHeld(hold *record.Request) error {
	return s.await(hold, min(max(time.Since(hold.Opened)/4, firstRescan), slowestRescan))
}

// beingMended keeps a rescan that nobody asked for from passing just because a lockfile is being made anew.
func (s *step) beingMended(dir string) bool {
	if _, asked := s.derived.Load(rescanAsked); asked {
		return false
	}
	var manifests []string
	_, _ = s.recall(manifestsMemo, &manifests)
	return slices.ContainsFunc(manifests, func(manifest string) bool {
		_, err := os.Lstat(filepath.Join(dir, manifest))
		return err != nil
	})
}
