package starter

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"autonomic/activities/record"
	"autonomic/workers/control"
)

// cancelPatience is how long `cancel` waits to report the end: past the sandbox's grace.
const cancelPatience = 15 * time.Second

// awaitNews returns when the run's journal is worth reading again, which is at least ten times a second.
func (e *engine) awaitNews(ctx context.Context, view *record.View) (news control.News, err error) {
	if err = e.Call(ctx, control.PathWait, control.Run{Run: view.ID, Seq: view.Seq}, &news); err != nil {
		select {
		case <-ctx.Done():
		case <-time.After(100 * time.Millisecond):
		}
	}
	return news, err
}

// follow shows a run until it ends, through pauses and restarts of the engine. On a terminal it
// also takes the answers to the run's requests.
func (e *engine) follow(cmd *cobra.Command, id string, seq int, quiet bool) (*record.View, error) {
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	if wantsJSON(cmd) {
		out = cmd.ErrOrStderr()
	}
	screen := newProgress(out, seq, quiet || wantsJSON(cmd))
	defer screen.flush()
	view, err := e.home.Read(id, screen.entry)
	var keyboard *prompter
	if isTerminal(cmd.InOrStdin()) && screen.live && inForeground() {
		keyboard = &prompter{screen: screen, engine: e}
	}
	for down := false; err == nil && view.Result == nil; err = view.Refresh(screen.entry) {
		screen.tail(view)
		keyboard.attend(ctx, view)
		screen.draw(view)
		news, waitErr := e.awaitNews(ctx, view)
		screen.showDownload(news.Download)
		if ctx.Err() != nil {
			return view, ctx.Err()
		}
		if isDown := errors.Is(waitErr, control.ErrDown); isDown && !down {
			screen.print(yellow, "The engine has stopped. The run goes on, and so does this command, after `autonomic up --detach`.")
		}
		down = errors.Is(waitErr, control.ErrDown) || down && waitErr != nil
	}
	return view, err
}

// inForeground reports whether reading the terminal would not stop this process.
func inForeground() bool {
	group, err := unix.IoctlGetInt(int(os.Stdin.Fd()), unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp()
}

// prompter asks at the terminal about one request at a time.
type prompter struct {
	screen *progress
	engine *engine
	input  *bufio.Reader
	// asking is the request at the prompt, and answered holds those that this user has answered.
	asking   string
	answered map[string]bool
}

func (p *prompter) attend(ctx context.Context, view *record.View) {
	if p == nil {
		return
	}
	if _, open := view.Open[p.asking]; p.asking != "" && !open {
		p.asking, p.screen.prompt = "", ""
	}
	if p.asking != "" && typed() {
		p.answer(ctx, view.Requests[p.asking])
		return
	}
	for _, request := range view.Waiting() {
		if p.asking == "" && !p.answered[request.ID] {
			p.ask(request)
		}
	}
}

func (p *prompter) ask(request *record.Request) {
	// What was typed before the question was there is no answer to it.
	_ = unix.IoctlSetInt(int(os.Stdin.Fd()), unix.TCFLSH, unix.TCIFLUSH)
	p.input, p.asking = bufio.NewReader(os.Stdin), request.ID
	choices := map[record.RequestKind]string{
		record.Approval: "Approve %s? [yes / no COMMENT] ",
		record.Hold:     "Override the findings of %s? [yes / no COMMENT] ",
		record.Unknown:  "Did %s happen? [yes / again / no COMMENT] ",
	}
	p.screen.prompt = fmt.Sprintf(choices[request.Kind], request.Node)
}

// typed reports whether a whole line waits at the terminal.
func typed() bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(os.Stdin.Fd()), Events: unix.POLLIN}}, 0)
	return ready > 0
}

func (p *prompter) answer(ctx context.Context, request *record.Request) {
	line, err := p.input.ReadString('\n')
	p.asking, p.screen.prompt, p.screen.drawn = "", "", 0
	word, comment, _ := strings.Cut(strings.TrimSpace(line), " ")
	decision := record.Decision{Request: request.ID, Comment: strings.TrimSpace(comment)}
	switch word = strings.ToLower(strings.TrimRight(word, ",:")); {
	case errors.Is(err, io.EOF):
	case (word == "y" || word == "yes" || word == "again") && comment == "":
		decision.Approve, decision.Again = true, word == "again"
	case word != "n" && word != "no":
		return // ask again
	}
	if err == nil {
		err = p.engine.Call(ctx, control.PathDecide, decision, nil)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		p.screen.print(red, "%v", err)
		return
	}
	if p.answered == nil {
		p.answered = map[string]bool{}
	}
	p.answered[request.ID] = true
}
