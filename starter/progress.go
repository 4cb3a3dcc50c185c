package starter

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"autonomic/activities/immune"
	"autonomic/activities/record"
)

const (
	// shownOutput is how much of one stream `run` shows. `logs` has all of it.
	shownOutput = 64 << 10
	failureTail = 2 << 10
	liveLines   = 8
)

// progress shows a run as it goes: a line for each event, and on a terminal the running nodes beneath.
type progress struct {
	dest  io.Writer
	out   *bufio.Writer
	live  bool
	quiet bool
	// after is the last entry that is not news.
	after    int
	output   *outputTail
	running  map[string]bool
	download *immune.Progress
	prompt   string
	// drawn counts the lines of the live block, which is erased before anything else is printed.
	drawn    int
	prompted bool
}

func newProgress(dest io.Writer, after int, quiet bool) *progress {
	p := &progress{
		dest: dest, out: bufio.NewWriter(dest), after: after, quiet: quiet, running: map[string]bool{},
		live: isTerminal(dest) && os.Getenv("TERM") != "dumb",
	}
	p.output = &outputTail{limit: shownOutput, open: func(key string, _ record.Stream) io.WriteCloser {
		return &lineWriter{emit: func(line string) { p.print(faint, "  %s │ %s", record.NodeID(key), line) }}
	}}
	return p
}

func (p *progress) print(colour, format string, args ...any) {
	p.erase()
	text := plain(fmt.Sprintf(format, args...))
	if colour != "" {
		text = paint(p.dest, colour, text)
	}
	_, _ = p.out.WriteString(text + "\n")
}

func (p *progress) erase() {
	if p.prompted && p.prompt != "" {
		_, _ = p.out.WriteString("\n")
	} else if p.drawn > 0 {
		_, _ = fmt.Fprintf(p.out, "\x1b[%dA\x1b[J", p.drawn)
	}
	p.drawn, p.prompted = 0, false
}

func (p *progress) flush() {
	p.erase()
	_ = p.out.Flush()
}

func (p *progress) tail(view *record.View) {
	if !p.quiet {
		_ = p.output.poll(view)
	}
}

// draw brings the terminal up to date.
func (p *progress) draw(view *record.View) {
	defer p.out.Flush()
	if !p.live || p.prompted && p.prompt != "" {
		return
	}
	p.erase()
	if p.prompt != "" {
		_, _ = p.out.WriteString(paint(p.dest, bold, p.prompt))
		p.prompted = true
		return
	}
	var lines []string
	if d := p.download; d != nil {
		lines = append(lines, downloadLine(*d))
	}
	for _, key := range slices.Sorted(maps.Keys(p.running)) {
		if node := view.Steps[key]; node.State == record.Running {
			lines = append(lines, fmt.Sprintf("%s  %s", record.NodeID(key), node.Duration().Round(time.Second)))
		}
	}
	if len(lines) > liveLines {
		lines = append(lines[:liveLines], fmt.Sprintf("and %d more", len(lines)-liveLines))
	}
	width := 80
	if file, ok := p.dest.(*os.File); ok {
		width, _, _ = term.GetSize(int(file.Fd()))
	}
	spinner := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")[time.Now().UnixMilli()/100%10]
	for _, line := range lines {
		_, _ = fmt.Fprintf(p.out, "%c %.*s\n", spinner, max(width-3, 20), line)
	}
	p.drawn = len(lines)
}

func (p *progress) entry(view *record.View, e *record.Entry) {
	if e.Seq <= p.after {
		return
	}
	if !p.quiet {
		_ = p.output.entry(view, e)
	}
	id := record.NodeID(e.Key)
	switch e.Kind {
	case record.RunStarted, record.RunRetried:
		p.print(bold, "Run %s of %s", view.ID, view.Workflow)
	case record.NodeStarted:
		p.running[e.Key] = true
	case record.AttemptFailed:
		p.print(yellow, "↻ %s  %s; it will be tried again", id, indent(e.Result.Error))
	case record.NodeEnded:
		delete(p.running, e.Key)
		p.ended(view, e)
	case record.Requested:
		p.print(yellow, "%s", headline(e.Request))
		p.print("", "%s", describeRequest(e.Request, contextLines))
	case record.Voted:
		p.print("", "  %s  approved by %s; more must approve", id, e.Decision.By)
	case record.RequestClosed:
		if e.Closing.Decision == nil {
			p.print("", "  %s  request %s is withdrawn: %s", id, e.Closing.Request, e.Closing.Reason)
		} else if e.Closing.Decision.Approve {
			p.print("", "  %s  approved by %s", id, e.Closing.Decision.By)
		}
	case record.CodeRejected:
		p.print(red, "⊘ %s  rejected (%s): %s", id, e.Rejection.Rule, indent(firstLines(e.Rejection.Code, 5)))
	case record.Noted:
		p.print(yellow, "  %s", strings.TrimSpace(id+"  "+indent(e.Text)))
	case record.RunEnded:
		p.print(stateColour(e.Result.State), "%s", conclusion(view))
	}
}

func (p *progress) ended(view *record.View, e *record.Entry) {
	node := view.Steps[e.Key]
	if e.Key == record.ScanKey && node.State == record.Succeeded && node.Request == "" {
		return
	}
	if p.quiet && node.State == record.Failed {
		for _, stream := range []record.Value{e.Result.Stdout, e.Result.Stderr} {
			if tail, _ := view.Blob(stream).Tail(failureTail); tail != "" {
				p.print(faint, "    %s", indent(strings.TrimRight(tail, "\n")))
			}
		}
	}
	p.print(stateColour(node.State), "%s", nodeLine(record.Line{ID: record.NodeID(e.Key), Node: node}, 0))
}
