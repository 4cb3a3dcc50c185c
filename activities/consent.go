package activities

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"autonomic/activities/muscle/workspace"
	"autonomic/activities/record"
)

const (
	listingMemo = "listing"
	// becameMemo, with a digest after it, holds what an approved action turned that workspace into.
	becameMemo = "became "
)

// approvedWork is the approved actions under way in one workspace.
type approvedWork struct {
	count int
	// before is the workspace's digest when the first began. What changes meanwhile is put down to them,
	// unless an unapproved action that could write there has run beside them.
	before string
	watch  *watch
}

func (w *approvedWork) endIfIdle() {
	if w.count == 0 {
		w.watch.end()
	}
}

// guard is an approval that a step must hold.
type guard struct {
	// holder is the approval node, or the step itself where it asks on its own account.
	holder *step
	// digest is that of the step's action, or empty for the approval of a loop or workflow around it.
	digest string
}

func (s *step) guardedBy(id string) bool { return slices.Contains(s.node.Guards, id) }

func (s *step) guards(ctx context.Context, a *action) (guards []guard, err error) {
	var own proposal
	if len(s.node.Guards) > 0 && s.call == "" {
		if own, err = s.propose(ctx); err != nil {
			return nil, err
		}
	} else if a != nil && a.ask != "" {
		guards = append(guards, guard{s, s.proposalOf(a).digest})
	}
	for in := s; in != nil; in = in.parent {
		if in.isFan() || in.call != "" {
			continue
		}
		for _, id := range in.node.Guards {
			guards = append(guards, guard{in.sibling(id), own.digest})
		}
		own.digest = ""
	}
	return guards, nil
}

// checkApprovals makes sure, just before an action, that it and the workspace are what people approved,
// and else asks again. The caller calls finish afterwards, saying whether it may have changed files.
func (s *step) checkApprovals(ctx context.Context, a *action) (requests []string, finish func(acted bool), err error) {
	guards, err := s.guards(ctx, a)
	if err != nil || len(guards) == 0 {
		return nil, func(bool) {}, err
	}
	for _, g := range guards {
		if err := s.awaitGuard(ctx, g, a); err != nil {
			return nil, nil, err
		}
	}

	s.approving.Lock()
	defer s.approving.Unlock()
	work := map[string]*approvedWork{}
	for _, g := range guards {
		dir, request := g.holder.frame.dir, g.holder.request(record.Approval)
		if request == nil || !request.Approved() {
			return nil, nil, &pause{} // another step has just asked again
		}
		var listing workspace.Listing
		if under := s.acting[dir]; work[dir] == nil && under != nil && under.watch.undisturbed() {
			work[dir] = under
		}
		if work[dir] == nil {
			fresh := &approvedWork{watch: s.writers.watch(dir)}
			defer fresh.endIfIdle()
			if listing, err = s.listWorkspace(ctx, dir); err != nil {
				return nil, nil, err
			}
			fresh.before, work[dir] = listing.Digest(), fresh
		}
		switch {
		case g.digest != "" && request.Digests[s.key] != g.digest:
			return nil, nil, s.askAgain(ctx, g, a, record.NodeID(s.key)+" is not what request "+request.ID+" showed")
		case !s.stillApproved(request, work[dir].before):
			return nil, nil, s.askAgain(ctx, g, a, "the workspace changed after request "+request.ID+g.holder.changedPaths(listing))
		}
		requests = append(requests, request.ID)
	}
	for dir, w := range work {
		w.count++
		s.acting[dir] = w
	}
	return requests, func(acted bool) { s.finishApproved(work, acted) }, nil
}

// awaitGuard returns nil once the guard's latest request has been approved.
func (s *step) awaitGuard(ctx context.Context, g guard, a *action) error {
	if g.holder != s {
		approval, err := s.drive(ctx, g.holder.key)
		if err == nil && (approval.State != record.Succeeded || approval.Request == "") {
			return endAs(record.Skipped, "its approval %s did not pass", g.holder.node.ID)
		}
		return err
	}
	switch request := s.request(record.Approval); {
	case request == nil:
		return s.askAgain(ctx, g, a, "")
	case request.Closed == nil:
		return s.await(request, 0)
	case !request.Approved():
		return endAs(record.Rejected, "%s", refusal(request))
	}
	return nil
}

func (s *step) askAgain(ctx context.Context, g guard, a *action, why string) error {
	if why != "" {
		why = "Asked again, because " + why + "."
	}
	if g.holder != s {
		return g.holder.askApproval(ctx, why)
	}
	request := s.newRequest(record.Approval, "")
	request.Message = strings.TrimSpace(why + "\n" + a.ask)
	if err := s.bind(ctx, request, []proposal{s.proposalOf(a)}); err != nil {
		return err
	}
	return s.ask(request, 0)
}

func (s *session) finishApproved(work map[string]*approvedWork, acted bool) {
	s.approving.Lock()
	defer s.approving.Unlock()
	for dir, w := range work {
		if w.count--; w.count == 0 && s.acting[dir] == w {
			delete(s.acting, dir)
		}
		defer w.endIfIdle()
		if !acted {
			continue
		}
		// If this fails, the next guarded node finds a changed workspace and asks again.
		if listing, err := s.listWorkspace(s.life, dir); err == nil && listing.Digest() != w.before && w.watch.undisturbed() {
			_ = s.memoise("", becameMemo+w.before, listing.Digest())
		}
	}
}

// stillApproved goes on from where the request was last found to hold, so that a fan-out's items do not each retrace it all.
func (s *session) stillApproved(request *record.Request, tree string) bool {
	last, _ := derive(s, request.ID+" tree", func() (*string, error) { return new(request.Tree), nil })
	if !s.ledTo(*last, tree) && !s.ledTo(request.Tree, tree) {
		return false
	}
	*last = tree
	return true
}

// ledTo reports whether approved actions alone turned one state of a workspace into another.
func (s *session) ledTo(from, to string) bool {
	for seen := map[string]bool{}; from != to; {
		if seen[from] {
			return false
		}
		seen[from] = true
		if found, err := s.memo("", becameMemo+from, &from); !found || err != nil {
			return false
		}
	}
	return true
}

func (s *session) listWorkspace(ctx context.Context, dir string) (workspace.Listing, error) {
	listing, err := s.hasher.List(ctx, dir, s.Config.Home)
	if err != nil {
		return nil, fault(fmt.Errorf("cannot bind an approval to the workspace: %w", err))
	}
	return listing, nil
}

func (s *step) bindWorkspace(ctx context.Context, request *record.Request) error {
	listing, err := s.listWorkspace(ctx, s.frame.dir)
	if err != nil {
		return err
	}
	request.Tree = listing.Digest()
	return s.remember(listingMemo, listing)
}

// changedPaths names a few of the paths that differ from those at this step's last request.
func (s *step) changedPaths(now workspace.Listing) string {
	var before workspace.Listing
	if found, err := s.recall(listingMemo, &before); !found || err != nil || now == nil {
		return ""
	}
	paths := now.Changes(before)
	if len(paths) > 10 {
		paths = append(paths[:10], fmt.Sprintf("and %d more", len(paths)-10))
	}
	return ": " + strings.Join(paths, ", ")
}

func sortedKeys[V any](values map[string]V) []string { return slices.Sorted(maps.Keys(values)) }
