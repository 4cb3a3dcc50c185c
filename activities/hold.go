package activities

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"autonomic/activities/immune"
	"autonomic/activities/record"
)

const (
	heldMemo    = "held"
	rescanAsked = "rescan"

	// A held run scans again by itself, less often the longer it has waited.
	firstRescan, slowestRescan = 2 * time.Second, 10 * time.Minute
)

// held is what a step remembers of its latest hold.
type held struct {
	Workspace string
	// Patch is set when the scan was of a patch that has not landed.
	Patch bool
	// Manifests are the files on disk that the findings are in.
	Manifests []string
}

func (s *session) held(key string) (latest held) {
	_, _ = s.memo(key, heldMemo, &latest)
	return latest
}

// stoppedBy picks, of other steps' holds, one on this step's workspace or on one that it was checked out from.
// A child workflow's own checkout is out of the others' reach, so its hold does not stop them.
func (s *step) stoppedBy(holds map[string]*record.Request) *record.Request {
	for key, hold := range holds {
		workspace := s.held(key).Workspace
		for in := s; in != nil; in = in.frame.owner {
			if workspace == "" || workspace == in.frame.dir {
				return hold
			}
		}
	}
	return nil
}

func (s *step) hold(scan *record.Scan, blocking []immune.Finding) error {
	var manifests []string
	for _, finding := range blocking {
		if _, err := os.Lstat(filepath.Join(scan.Workspace, finding.Manifest)); err == nil {
			manifests = append(manifests, finding.Manifest)
		}
	}
	if err := s.remember(heldMemo, held{scan.Workspace, scan.Patch, distinct(manifests)}); err != nil {
		return err
	}
	request := s.newRequest(record.Hold, immune.Describe(blocking))
	request.Findings = scan.Blocking
	request.Message = fmt.Sprintf("Mend the dependencies in %s, and the run goes on once a rescan passes.", scan.Workspace)
	if scan.Patch {
		request.Message = "A patch would leave the workspace with these findings. None of it has been written."
	}
	request.Message += fmt.Sprintf("\n`autonomic retry %s` rescans now, and reads %s again."+
		"\nApproving overrides exactly these findings, for this run. Rejecting ends the run.", s.id, immune.ExceptionsFile)
	s.derived.Delete(rescanAsked)
	return s.ask(request, firstRescan)
}

func (s *step) stayHeld(hold *record.Request) error {
	return s.await(hold, min(max(time.Since(hold.Opened)/4, firstRescan), slowestRescan))
}

// beingMended names a manifest of the hold that is gone. A rescan that nobody asked for must not
// pass just because a lockfile is being made anew.
func (s *step) beingMended(dir string) string {
	if _, asked := s.derived.Load(rescanAsked); asked {
		return ""
	}
	for _, manifest := range s.held(s.key).Manifests {
		if _, err := os.Lstat(filepath.Join(dir, manifest)); err != nil {
			return manifest
		}
	}
	return ""
}
