package activities

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"autonomic/activities/immune"
	"autonomic/activities/record"
	"autonomic/workflows/graph"
)

const (
	exceptionsMemo = "exceptions"
	baselineMemo   = "baseline"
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

// awaitClearance keeps an action from starting while its workspace is held, or while what a generated
// command did is unscanned.
func (s *step) awaitClearance(ctx context.Context, a *action) error {
	var unscanned, halted bool
	holds := map[string]*record.Request{}
	s.Look(func(v *record.View) {
		for id, key := range v.Open {
			if v.Requests[id].Kind == record.Hold && key != s.key {
				holds[key] = v.Requests[id]
			}
		}
		unscanned, halted = slices.Contains(slices.Collect(maps.Values(v.Unscanned)), s.frame.dir), v.Halted
	})
	own, hold := s.request(record.Hold), s.stoppedBy(holds)
	switch {
	case halted && own == nil && (!s.always() || a.generated):
		return errHalted
	case halted && own == nil:
	case hold != nil && (own == nil || own.Closed != nil):
		return s.await(hold, 0)
	case own != nil && s.held(s.key).Patch: // the action's own vet scans again, with the patch
	case (unscanned || own != nil) && (a.plan.Sandbox != "" || a.plan.Effect):
		_, err := s.clear(ctx, s.frame.dir, nil)
		return err
	}
	return nil
}

// scanAfter scans after a generated command, and after any that may have resolved a manifest's ranges.
func (s *step) scanAfter(ctx context.Context, a *action, result *record.Result) error {
	if !s.Config.Immune.OSVScanEnabled || !s.scanIsDue(ctx, a) {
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

func (s *step) scanIsDue(ctx context.Context, a *action) bool {
	var halted bool
	var scanned string
	s.Look(func(v *record.View) { halted, scanned = v.Halted, v.Unresolved[s.frame.dir] })
	switch {
	case s.state().Acted != nil:
		return true
	case halted:
		return false
	case a.generated || scanned == "" || a.plan.Sandbox == "":
		return a.generated
	}
	overlay, err := s.withExceptions(nil)
	if err != nil {
		return true
	}
	now, err := s.gate.Fingerprint(ctx, s.frame.dir, overlay)
	return err != nil || now != scanned
}

// rescanAfter names the workspace that must be scanned after an action, if one must.
func (s *step) rescanAfter(a *action) string {
	if a.generated && s.Config.Immune.OSVScanEnabled {
		return s.frame.dir
	}
	return ""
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
	pinned, err := s.withExceptions(overlay)
	if err != nil {
		return nil, err
	}
	report, err := s.gate.Scan(ctx, dir, pinned)
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil && hold != nil: // somebody is in the middle of mending it
		return nil, cmp.Or(s.note("still held, as the rescan failed: %v", err), s.stayHeld(hold))
	case err != nil:
		return nil, fault(err)
	}
	scan := &record.Scan{
		Workspace: dir, Patch: overlay != nil,
		Packages: len(report.Packages), Fingerprint: report.Fingerprint, Unresolved: report.Unresolved(),
	}
	blocking := s.weigh(report, scan)
	if hold != nil {
		if slices.Equal(hold.Findings, scan.Blocking) {
			return nil, s.stayHeld(hold)
		} else if gone := s.beingMended(dir); gone != "" {
			return nil, cmp.Or(s.note("still held, as %s is gone; if it is gone for good, `autonomic retry %s` rescans without it", gone, s.id), s.stayHeld(hold))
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
	entries := []record.Entry{{Kind: record.Scanned, Key: s.key, Scan: scan}}
	if s.takesBaseline() {
		entries = append(entries, record.Entry{Kind: record.Memoised, Key: s.key, Name: baselineMemo})
	}
	if err := s.Append(entries...); err != nil || len(blocking) == 0 {
		return report, err
	}
	return nil, s.hold(scan, blocking)
}

// withExceptions adds the exceptions as a person last gave them, whatever the workspace now holds.
func (s *step) withExceptions(overlay map[string][]byte) (map[string][]byte, error) {
	p, _ := s.plan()
	exceptions := slices.Clone(p.Exceptions)
	if _, err := s.memo("", exceptionsMemo, &exceptions); err != nil {
		return nil, err
	}
	pinned := map[string][]byte{}
	maps.Copy(pinned, overlay)
	pinned[immune.ExceptionsFile] = exceptions
	return pinned, nil
}

// takesBaseline holds for the first scan of a run with `scan: new`.
func (s *step) takesBaseline() (first bool) {
	s.Look(func(v *record.View) {
		_, taken := v.Memo(s.key, baselineMemo)
		first = !taken && s.key == record.ScanKey && s.frame.workflow.Scan == graph.ScanNew
	})
	return first
}

// weigh finds what blocks this run: all that blocks a scan, less overrides and the baseline.
func (s *step) weigh(report *immune.Report, scan *record.Scan) (blocking []immune.Finding) {
	first := s.takesBaseline()
	s.Look(func(v *record.View) {
		for _, finding := range report.Blocking() {
			switch _, accepted := v.Accepted[finding.Key()]; {
			case accepted:
			case first && !finding.Malware:
				scan.Baseline = append(scan.Baseline, finding.Key())
			default:
				blocking, scan.Blocking = append(blocking, finding), append(scan.Blocking, finding.Key())
			}
		}
	})
	scan.Blocking = distinct(scan.Blocking)
	return blocking
}
