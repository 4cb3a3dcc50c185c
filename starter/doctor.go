package starter

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"autonomic/config"
)

func doctorCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use:   "doctor",
		Short: "Try each part on this machine, and print the fix for what does not work",
		Long: "Try each part on this machine, and print the fix for what does not work.\n" +
			"The exit status is 1 if a part that every workflow needs is broken.",
		Args: cobra.NoArgs,
		RunE: runDoctor,
	}}
}

// probe is one line of doctor's report.
type probe struct {
	Name string `json:"name"`
	OK   bool   `json:"ok"`
	// Optional marks a part that only some workflows need.
	Optional bool   `json:"optional"`
	Detail   string `json:"detail"`
	Fix      string `json:"fix,omitempty"`
}

var probers = []func(context.Context, *config.Config) []probe{programProbes, sandboxProbes, vmProbes, scanProbes, modelProbes, memoryProbes, channelProbes}

func runDoctor(cmd *cobra.Command, _ []string) error {
	var probes []probe
	if cfg, err := config.Load(); err != nil {
		probes = []probe{{Name: "settings", Detail: err.Error(), Fix: "mend or remove the file; nothing else can be tried until then"}}
	} else {
		probes = gatherProbes(cmd.Context(), cfg)
	}
	healthy := !slices.ContainsFunc(probes, func(p probe) bool { return !p.OK && !p.Optional })
	if !wantsJSON(cmd) {
		printProbes(cmd.OutOrStdout(), probes)
	} else if err := printJSON(cmd, map[string]any{"ok": healthy, "probes": probes}); err != nil {
		return err
	}
	if !healthy {
		return exitError(exitRefused)
	}
	return nil
}

// gatherProbes runs the probers side by side, as some wait for a server or a VM.
func gatherProbes(ctx context.Context, cfg *config.Config) []probe {
	found := make([][]probe, len(probers))
	var probing sync.WaitGroup
	for i, prober := range probers {
		probing.Go(func() { found[i] = prober(ctx, cfg) })
	}
	probing.Wait()
	return slices.Concat(found...)
}

// programProbes looks for the programs that steps and checkouts are run with.
func programProbes(context.Context, *config.Config) []probe {
	var probes []probe
	for _, name := range []string{"bash", "git"} {
		path, err := exec.LookPath(name)
		found := probe{Name: name, OK: err == nil, Optional: name == "git", Detail: path}
		if err != nil {
			found.Detail, found.Fix = "not on the PATH", "install "+name
		}
		probes = append(probes, found)
	}
	return probes
}

// printProbes gives each probe a line. A fix of several lines is not indented, so that it can be pasted.
func printProbes(w io.Writer, probes []probe) {
	width := 0
	for _, p := range probes {
		width = max(width, len(p.Name))
	}
	for i, p := range probes {
		mark := paint(w, green, "ok     ")
		if !p.OK && p.Optional {
			mark = paint(w, yellow, "missing")
		} else if !p.OK {
			mark = paint(w, red, "broken ")
		}
		fmt.Fprintf(w, "%s  %-*s  %s\n", mark, width, p.Name, plain(p.Detail))
		// A fix that the next line shares is printed once, after that line.
		if p.Fix != "" && (i+1 == len(probes) || probes[i+1].Fix != p.Fix) {
			fmt.Fprintf(w, "%s  %s\n", paint(w, bold, "    fix"), plain(strings.TrimSpace(p.Fix)))
		}
	}
}
