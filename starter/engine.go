package starter

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"autonomic/activities/record"
	"autonomic/config"
	"autonomic/workers"
	"autonomic/workers/control"
)

const (
	// readyFD is where a background engine writes why it could not start. It closes it once it has.
	readyFD     = 3
	maxLogBytes = 16 << 20
)

func engineCommands() []*cobra.Command {
	var detach, background bool
	up := &cobra.Command{
		Use:   "up",
		Short: "Start the engine: the Temporal server, its Web UI and the worker",
		Args:  cobra.NoArgs,
		RunE: withEngine(func(cmd *cobra.Command, e *engine, _ []string) error {
			if !detach {
				return e.serve(cmd, background)
			}
			started, err := e.ensure(cmd.Context(), true)
			if err != nil || started && !wantsJSON(cmd) {
				return err
			}
			return reportEngine(cmd, "The engine is already running", e.info)
		}),
	}
	up.Flags().BoolVarP(&detach, "detach", "d", false, "leave it running in the background")
	up.Flags().BoolVar(&background, "background", false, "")
	_ = up.Flags().MarkHidden("background")

	down := &cobra.Command{
		Use:   "down",
		Short: "Stop the engine. Its runs go on when it is back",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			home, err := config.Home() // and not its settings, which may be what is wrong
			if err != nil {
				return err
			}
			stopped, err := stopEngine(cmd.Context(), home)
			switch {
			case err != nil:
				return err
			case wantsJSON(cmd):
				return printJSON(cmd, map[string]bool{"stopped": stopped})
			case stopped:
				say(cmd, "The engine has stopped.")
			default:
				say(cmd, "The engine was not running.")
			}
			return nil
		},
	}
	version := &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if wantsJSON(cmd) {
				return printJSON(cmd, map[string]any{"version": workers.Version, "build": control.Build(), "go": runtime.Version(), "format": record.Format})
			}
			say(cmd, "autonomic %s (%s, format %d)", workers.Version, runtime.Version(), record.Format)
			return nil
		},
	}
	return []*cobra.Command{up, down, version}
}

// engine is a home, and its engine if that is running.
type engine struct {
	*control.Client
	cfg  *config.Config
	home record.Home
	info control.Info
	// news is where it says that it has started the engine.
	news io.Writer
}

func withEngine(run func(cmd *cobra.Command, e *engine, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		e, err := loadEngine(cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		return run(cmd, e, args)
	}
}

func loadEngine(news io.Writer) (*engine, error) {
	cfg, err := config.Load()
	if err != nil {
		return nil, err
	}
	return &engine{Client: control.New(cfg.Home), cfg: cfg, home: record.Home(cfg.Home), news: news}, nil
}

func (e *engine) serve(cmd *cobra.Command, background bool) error {
	var ready *os.File
	if background {
		syscall.CloseOnExec(readyFD)
		ready = os.NewFile(readyFD, "ready")
	}
	running, err := workers.Open(cmd.Context(), e.cfg, slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)), background)
	if background {
		if errors.Is(err, workers.ErrRunning) {
			return nil // another command was quicker, and both use its engine
		} else if err != nil {
			_, _ = ready.WriteString(err.Error())
		}
		_ = ready.Close()
	}
	if err != nil {
		return err
	}
	err = reportEngine(cmd, "The engine is running", running.Info())
	running.Wait()
	return err
}

func reportEngine(cmd *cobra.Command, headline string, info control.Info) error {
	if wantsJSON(cmd) {
		return printJSON(cmd, info)
	}
	say(cmd, "%s %s", headline, describeEngine(info))
	return nil
}

func describeEngine(info control.Info) string {
	text := fmt.Sprintf("(process %d). Temporal: %s", info.PID, info.Temporal)
	if info.UI != "" {
		text += "  Web UI: http://" + info.UI
	}
	return text
}

// ensure starts the engine if it is down, and reports whether it did. With fresh, an engine whose
// settings have changed is replaced, so that a new run never gets guards that the user has since tightened.
func (e *engine) ensure(ctx context.Context, fresh bool) (started bool, err error) {
	e.info, err = e.Info(ctx)
	switch {
	case err == nil && e.info.Build != control.Build():
		return false, fmt.Errorf("the running engine (process %d) is another build, %s; run `autonomic down`, then this command again. "+
			"Its runs go on under this build", e.info.PID, e.info.Version)
	case err == nil && (!e.info.Stale || !fresh):
		return false, nil
	case err == nil && (!e.info.Background || !e.info.Idle):
		return false, fmt.Errorf("%s has changed since the engine (process %d) started; run `autonomic down`, then this command again. "+
			"Its runs go on afterwards", e.cfg.File(), e.info.PID)
	case err == nil:
		_, _ = fmt.Fprintln(e.news, "config.toml has changed, so the engine is restarting.")
		if _, err := stopEngine(ctx, e.cfg.Home); err != nil {
			return false, err
		}
	}
	pid, err := e.spawn()
	if err != nil {
		return false, err
	}
	if e.info, err = e.Info(ctx); err != nil {
		return false, fmt.Errorf("the engine did not start; see %s", e.cfg.Path(control.LogFile))
	}
	if e.info.PID == pid {
		_, _ = fmt.Fprintf(e.news, "Started the engine in the background %s\n", describeEngine(e.info))
	}
	return e.info.PID == pid, nil
}

func (e *engine) spawn() (pid int, err error) {
	self, err := os.Executable()
	if err := errors.Join(err, e.cfg.MakeHome()); err != nil {
		return 0, err
	}
	logPath := e.cfg.Path(control.LogFile)
	if info, err := os.Stat(logPath); err == nil && info.Size() > maxLogBytes {
		_ = os.Rename(logPath, logPath+".1")
	}
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return 0, err
	}
	defer log.Close()
	ready, readyEnd, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer ready.Close()
	child := exec.Command(self, "up", "--background") //nolint:noctx // it outlives this command
	child.Dir, child.Env = "/", append(os.Environ(), "AUTONOMIC_HOME="+e.cfg.Home)
	child.Stdout, child.Stderr, child.ExtraFiles = log, log, []*os.File{readyEnd}
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := errors.Join(child.Start(), readyEnd.Close()); err != nil {
		return 0, err
	}
	go func() { _ = child.Wait() }()
	if problem, _ := io.ReadAll(ready); len(problem) > 0 {
		return 0, errors.New(string(problem))
	}
	return child.Process.Pid, nil
}

// stopEngine returns once the engine has let go of the home, and reports whether there was one.
func stopEngine(ctx context.Context, home string) (bool, error) {
	var info control.Info
	if err := control.New(home).Call(ctx, control.PathDown, nil, &info); errors.Is(err, control.ErrDown) {
		return false, nil
	} else if err != nil && !errors.Is(err, control.ErrLost) {
		return false, err
	}
	lock, err := os.Open(home + "/" + control.LockFile)
	if err != nil {
		return true, err
	}
	defer lock.Close()
	for deadline := time.Now().Add(2 * time.Minute); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if syscall.Flock(int(lock.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) == nil || syscall.Kill(info.PID, 0) != nil {
			return true, nil
		}
	}
	return true, fmt.Errorf("the engine (process %d) is still stopping; killing it loses nothing", info.PID)
}
