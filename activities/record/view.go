package record

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// ScanKey is the key of the scan at a run's start. No node id can equal it.
const ScanKey = "$scan"

// View is a run as its journal describes it. The maps' values are never changed in place,
// so a copy of one stays true to its moment.
type View struct {
	Header
	Dir     string
	Seq     int
	Started time.Time
	Ended   time.Time
	// Result is nil until the run ends.
	Result *Result
	// Cancels counts the requests to cancel: the first spares `always` nodes, the second does not.
	Cancels int
	// Usage adds up every model call, failed attempts too, and Spent does so for each key.
	Usage Usage
	Spent map[string]Usage

	Steps    map[string]Node
	Requests map[string]*Request
	// Open holds the key of each open request, by its id.
	Open map[string]string
	// Accepted holds the findings that no longer block: true if overridden, false if in the baseline.
	Accepted map[string]bool
	// Unscanned holds the workspace of each generated command that no passing scan has followed, by key.
	Unscanned map[string]string
	// Unresolved holds the workspaces where a manifest has no lockfile, each with its last passing scan's fingerprint.
	Unresolved map[string]string
	// Halted is set once a person has rejected a hold.
	Halted bool

	memos  map[string]map[string]Value
	offset int64
	mac    string
}

// Node is one execution of a node. The zero value is one that has not begun.
type Node struct {
	State State
	// Order is the Seq of its first entry.
	Order        int
	Began, Ended time.Time
	// Failures counts the attempts that have failed.
	Failures  int
	NotBefore time.Time
	// Start describes the attempt under way, or the last one. StartSeq names its output.
	Start    *Start
	StartSeq int
	// Acted is the attempt's result, while the scan that follows it is not over.
	Acted *Result
	// Result is nil until the node ends.
	Result *Result
	// Request is the id of its latest request, and RequestSeq the entry that opened it.
	Request    string
	RequestSeq int
	Notes      []string
}

func newView(dir string) *View {
	return &View{
		Dir: dir, Steps: map[string]Node{}, Requests: map[string]*Request{}, Open: map[string]string{},
		Accepted: map[string]bool{}, Unscanned: map[string]string{}, Unresolved: map[string]string{},
		memos: map[string]map[string]Value{},
		Spent: map[string]Usage{},
	}
}

// NodeID turns a key into the id that users see, which leaves out the number of a loop's pass.
func NodeID(key string) string {
	if key == ScanKey {
		return "scan"
	}
	segments := strings.Split(key, ".")
	for i := range segments {
		segments[i], _, _ = strings.Cut(segments[i], "#")
	}
	return strings.Join(segments, ".")
}

// Within reports whether key is outer, or a node, pass or item inside it.
func Within(key, outer string) bool {
	rest, ok := strings.CutPrefix(key, outer)
	return ok && (rest == "" || strings.ContainsRune(".#[", rune(rest[0])))
}

// State is the run's state. Of several open requests, the gravest kind names it.
func (v *View) State() State {
	if v.Result != nil {
		return v.Result.State
	}
	state := Running
	for id := range v.Open {
		switch kind := v.Requests[id].Kind; {
		case kind == Unknown:
			return OutcomeUnknown
		case kind == Hold:
			state = OnHold
		case state == Running:
			state = WaitingApproval
		}
	}
	return state
}

// Waiting lists the open requests, oldest first.
func (v *View) Waiting() []*Request {
	requests := make([]*Request, 0, len(v.Open))
	for id := range v.Open {
		requests = append(requests, v.Requests[id])
	}
	slices.SortFunc(requests, byAge)
	return requests
}

func byAge(a, b *Request) int { return a.Opened.Compare(b.Opened) }

// Memo returns a value that a node has stored.
func (v *View) Memo(key, name string) (Value, bool) {
	value, ok := v.memos[key][name]
	return value, ok
}

func (v *View) apply(e *Entry) {
	v.Seq = e.Seq
	if e.Reset != nil {
		v.reset(e.Reset)
	}
	switch e.Kind {
	case RunStarted:
		v.Header, v.Started = *e.Header, e.Time
	case RunEnded:
		v.Result, v.Ended = e.Result, e.Time
	case RunRetried:
		v.Result, v.Ended, v.Cancels, v.Halted = nil, time.Time{}, 0, false
	case CancelRequested:
		v.Cancels++
	case Voted:
		request := *v.Requests[e.Decision.Request]
		request.Votes = append(slices.Clip(request.Votes), *e.Decision)
		v.Requests[request.ID] = &request
	case Scanned:
		v.applyScan(e)
	case Memoised:
		if v.memos[e.Key] == nil {
			v.memos[e.Key] = map[string]Value{}
		}
		v.memos[e.Key][e.Name] = e.Value
		if e.Usage != (Usage{}) {
			v.Usage, v.Spent[e.Key] = v.Usage.plus(e.Usage), v.Spent[e.Key].plus(e.Usage)
		}
	case NodeStarted, ActionEnded, AttemptFailed, NodeEnded, Requested, RequestClosed, Noted:
		v.applyToNode(e)
	}
}

func (v *View) applyToNode(e *Entry) {
	node, known := v.Steps[e.Key]
	if !known {
		node = Node{State: Pending, Order: e.Seq}
	}
	switch e.Kind {
	case NodeStarted:
		node.State, node.Began, node.Start, node.StartSeq, node.Acted = Running, e.Time, e.Start, e.Seq, nil
		if e.Start.Rescan != "" {
			v.Unscanned[e.Key] = e.Start.Rescan
		}
	case ActionEnded:
		node.Acted = e.Result
	case AttemptFailed:
		node.Failures++
		node.State, node.NotBefore, node.Start, node.Acted, node.Request = Running, e.NotBefore, nil, nil, ""
	case NodeEnded:
		node.State, node.Result, node.Ended = e.Result.State, e.Result, e.Time
	case Requested:
		if node.Began.IsZero() {
			node.Began = e.Time
		}
		node.State, node.Result, node.Request, node.RequestSeq = Waiting, nil, e.Request.ID, e.Seq
		v.Requests[e.Request.ID], v.Open[e.Request.ID] = e.Request, e.Key
	case RequestClosed:
		node.State = Running
		v.applyClosing(e.Closing)
	case Noted:
		node.Notes = append(slices.Clip(node.Notes), e.Text)
	}
	v.Steps[e.Key] = node
}

func (v *View) applyClosing(closing *Closing) {
	request := *v.Requests[closing.Request]
	request.Closed = closing
	v.Requests[request.ID] = &request
	delete(v.Open, request.ID)
	if request.Kind != Hold || closing.Decision == nil {
		return
	}
	if !closing.Decision.Approve {
		v.Halted = true
		return
	}
	for _, finding := range request.Findings {
		v.Accepted[finding] = true
	}
}

func (v *View) applyScan(e *Entry) {
	scan := e.Scan
	for _, finding := range scan.Baseline {
		if _, known := v.Accepted[finding]; !known {
			v.Accepted[finding] = false
		}
	}
	if len(scan.Blocking) > 0 {
		return
	}
	if scan.Unresolved {
		v.Unresolved[scan.Workspace] = scan.Fingerprint
	}
	if scan.Patch {
		return // it may never land
	}
	if !scan.Unresolved {
		delete(v.Unresolved, scan.Workspace)
	}
	maps.DeleteFunc(v.Unscanned, func(key, workspace string) bool {
		node := v.Steps[key]
		return workspace == scan.Workspace && (node.Start == nil || node.Result != nil || key == e.Key && node.Acted != nil)
	})
}

func (v *View) reset(reset *Reset) {
	for _, key := range reset.Reopen {
		v.Steps[key] = Node{State: Pending, Order: v.Steps[key].Order}
	}
	for _, key := range reset.Rescan {
		node := v.Steps[key]
		node.State, node.Result, node.Ended, node.Request = Running, nil, time.Time{}, ""
		v.Steps[key] = node
	}
	forgotten := reset.Forgets()
	maps.DeleteFunc(v.Steps, func(key string, _ Node) bool { return forgotten(key) })
	maps.DeleteFunc(v.memos, func(key string, _ map[string]Value) bool { return forgotten(key) })
}

// Forgets returns a test for the keys in Forget and those inside them.
func (r *Reset) Forgets() func(key string) bool {
	listed := map[string]bool{}
	for _, key := range r.Forget {
		listed[key] = true
	}
	return func(key string) bool {
		for i, c := range key {
			if (c == '.' || c == '#' || c == '[') && listed[key[:i]] {
				return true
			}
		}
		return listed[key]
	}
}
