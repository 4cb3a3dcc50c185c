package test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"autonomic/activities/record"
	"autonomic/test/harness"
	"autonomic/test/need"
	"autonomic/test/standin/model"
)

var (
	kills    = flag.Int("kills", 25, "how often TestRandomKills kills the engine")
	killSeed = flag.Uint64("seed", 1, "the seed of TestRandomKills")
)

// chaosFlow writes each step to a ledger outside the workspace. Its patch adds a line to two files.
const chaosFlow = `
inputs: {ledger: ""}
defaults: {write: [%q], env: {LEDGER: "${{ inputs.ledger }}", MARK: %s}}
nodes:
  first: {run: '(exec -a $MARK sleep 3600) & echo 1-first >>$LEDGER'}
  work:
    needs: [first]
    loop:
      max: 3
      nodes:
        ask: {prompt: {text: "Pass ${{ pass }}", output: patch}}
        apply: {needs: [ask], patch: nodes.ask.text}
        check: {needs: [apply], run: 'cmp a.txt b.txt; sleep 0.0$PASS; echo 2-pass$PASS >>$LEDGER', env: {PASS: "${{ pass }}"}}
  slow: {needs: [first], run: sleep 0.5}
  items: {needs: [work, slow], for_each: [1, 2, 3], run: 'echo 3-item >>$LEDGER'}
  ok: {needs: [items], approval: {for: publish}}
  publish: {run: 'sleep 0.03; echo 5-published >>$LEDGER; sleep 0.03', effect: true, sandbox: seccomp}
  last: {needs: [publish], run: 'echo 6-last >>$LEDGER'}
`

const chaosPatch = "a.txt\n<<<<<<< SEARCH\nend\n=======\nline\nend\n>>>>>>> REPLACE\nb.txt\n<<<<<<< SEARCH\nend\n=======\nline\nend\n>>>>>>> REPLACE\n"

// chaos drives runs of chaosFlow as a person would, whenever the engine answers.
type chaos struct {
	*harness.User
	t       *testing.T
	model   *model.Server
	ledgers string
	flow    string
	// open holds the name of each unfinished run, which is that of its workspace and its ledger, by id.
	open              map[string]string
	started, finished int
}

func newChaos(t *testing.T, u *harness.User) *chaos {
	c := &chaos{User: u, t: t, model: model.Start(t), ledgers: t.TempDir(), open: map[string]string{}}
	u.Configure(c.model.Config())
	c.flow = u.Flow(fmt.Sprintf(chaosFlow, c.ledgers, u.Mark()))
	return c
}

func (c *chaos) start() {
	c.started++
	name := fmt.Sprint("run", c.started)
	c.Write(name+"/a.txt", "end\n")
	c.Write(name+"/b.txt", "end\n")
	c.model.Script(slices.Repeat([]model.Reply{model.Say(chaosPatch)}, 30)...)
	result := c.Try("run", c.flow, "--detach", "--workspace", name, "--input", "ledger="+filepath.Join(c.ledgers, name))
	if result.Exit == 0 {
		c.open[strings.TrimSpace(result.Stdout)] = name
	}
}

// attend answers what waits, and checks the runs that have ended.
func (c *chaos) attend() {
	requests, err := record.Home(c.Home).Pending()
	if err != nil {
		c.t.Fatal(err)
	}
	for _, request := range requests {
		view, err := record.Home(c.Home).Read(request.Run, nil)
		if err != nil {
			c.t.Fatal(err)
		}
		ledger := filepath.Join(c.ledgers, filepath.Base(view.Workspace))
		args := []string{"approve", request.ID}
		if entries := c.Read(ledger); request.Kind == "approval" && !strings.Contains(entries, "4-approved") {
			c.Write(ledger, entries+"4-approved\n")
		} else if request.Kind == "outcome_unknown" && !strings.Contains(entries, "5-published") {
			args = append(args, "--again")
		}
		c.Try(args...)
	}
	for id, name := range c.open {
		if view, err := record.Home(c.Home).Read(id, nil); err != nil {
			c.t.Fatalf("run %s is lost: %v", id, err)
		} else if view.Result != nil {
			c.verify(id, name)
			delete(c.open, id)
			c.finished++
		}
	}
}

func (c *chaos) verify(id, name string) {
	ended, starts := map[string]bool{}, 0
	view, err := record.Home(c.Home).Read(id, func(_ *record.View, e *record.Entry) {
		if e.Kind == record.NodeStarted && ended[e.Key] {
			c.t.Errorf("%s ran %s again after it had finished", id, e.Key)
		}
		if e.Kind == record.NodeStarted && strings.Contains(e.Start.Action, "$LEDGER") {
			starts++
		}
		ended[e.Key] = ended[e.Key] || e.Kind == record.NodeEnded
	})
	if _, _, damage := record.Home(c.Home).Verify(id); err != nil || damage != nil || view.Result.State != record.Succeeded {
		c.t.Fatalf("run %s: %v, %v\n%s", id, err, damage, c.Try("status", id))
	}
	// An interrupted step may have written its line twice, but never after a later step's.
	lines := strings.Fields(c.Read(filepath.Join(c.ledgers, name)))
	all := strings.Join(lines, " ")
	if got := strings.Join(slices.Compact(slices.Clone(lines)), " "); strings.Count(all, "published") != 1 || len(lines)-1 > starts ||
		got != "1-first 2-pass1 2-pass2 2-pass3 3-item 4-approved 5-published 6-last" {
		c.t.Errorf("run %s, in %d starts, did: %s", id, starts, all)
	}
	wantFile(c.t, c.User, name+"/a.txt", "line\nline\nline\nend\n")
	wantFile(c.t, c.User, name+"/b.txt", "line\nline\nline\nend\n")
	if files, _ := os.ReadDir(c.Path(name)); len(files) != 2 {
		c.t.Errorf("run %s left %v", id, files)
	}
}

// finish sees every run to its end, those too whose start the engine did not live to confirm.
func (c *chaos) finish() {
	c.Up()
	c.Eventually("every run to end", func() bool {
		c.attend()
		unfinished := false
		err := record.Home(c.Home).Runs(func(view *record.View) bool {
			unfinished = view.Result == nil
			return !unfinished
		})
		return err == nil && !unfinished && len(c.open) == 0
	})
}

func TestRandomKills(t *testing.T) {
	t.Parallel()
	c := newChaos(t, harness.New(t))
	random := rand.New(rand.NewPCG(*killSeed, 0))
	for range *kills {
		engine := c.Up().PID
		// The moment is random, and so falls inside the commands below as well as inside steps.
		killed := make(chan struct{})
		time.AfterFunc(time.Duration(random.IntN(900))*time.Millisecond, func() {
			_ = syscall.Kill(engine, syscall.SIGKILL)
			close(killed)
		})
		for alive := true; alive; {
			if len(c.open) < 3 {
				c.start()
			}
			c.attend()
			select {
			case <-killed:
				alive = false
			case <-time.After(10 * time.Millisecond):
			}
		}
	}
	c.finish()
	c.Crash()
	c.Eventually("no orphan to be left", func() bool { return c.Marked() == 0 })
	t.Logf("%d runs finished through %d kills", c.finished, *kills)
	if c.finished == 0 {
		t.Error("no run was started")
	}
}

func TestAFullDiskLosesNothing(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	if err := syscall.Mount("tmpfs", u.Home, "tmpfs", 0, "size=64m,mode=700"); err != nil {
		need.Missing(t, "cannot mount a small disk: %v", err)
	}
	t.Cleanup(func() {
		u.Try("down")
		_ = syscall.Unmount(u.Home, syscall.MNT_DETACH)
	})
	c := newChaos(t, u)
	c.start()
	c.Eventually("a request", func() bool { return len(c.Requests()) > 0 })
	c.start()
	c.start()
	u.Shell(`cat /dev/zero >"$AUTONOMIC_HOME/ballast" || true`)
	mustContain(t, u.Exits(2, "run", u.Write("other.yaml", oneStep)).Stderr, "no space left")
	time.Sleep(2 * time.Second) // for the runs to meet the full disk
	u.Shell(`rm "$AUTONOMIC_HOME/ballast"`)
	if c.finish(); c.finished != 3 {
		t.Errorf("%d of 3 runs finished", c.finished)
	}
}
