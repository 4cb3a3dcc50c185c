package starter

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"autonomic/config"
	"autonomic/sandbox"
	"autonomic/sandbox/vm/image"
)

func vmCommands() []*cobra.Command {
	var recipe image.Recipe
	build := &cobra.Command{
		Use:   "build",
		Short: "Build the microVM's kernel and root image",
		Long: "Builds a kernel, and a root image with git, ssh, curl and CA certificates, from Debian's packages.\n" +
			"With --from, the root image is made of a container image, and a kernel that is there already stays.",
		Example: "  autonomic vm build --package postgresql-client,jq\n  docker save node:22 -o node.tar && autonomic vm build --from node.tar",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return buildVM(cmd, recipe) },
	}
	build.Flags().StringSliceVar(&recipe.Packages, "package", nil, "a Debian package to add; repeat it, or use commas")
	build.Flags().StringVar(&recipe.Container, "from", "", "a container image's `tarball`, from docker save or docker export")
	build.Flags().StringVar(&recipe.Suite, "suite", "", "the Debian release (default: this machine's, or bookworm)")
	build.Flags().StringArrayVar(&recipe.Mirrors, "mirror", nil, "a Debian mirror's `URL`, or an apt source line (default: those of this machine's apt)")
	parent := &cobra.Command{Use: "vm", Short: "Manage the microVM that effects run in"}
	parent.AddCommand(build)
	return []*cobra.Command{parent}
}

func buildVM(cmd *cobra.Command, recipe image.Recipe) error {
	cfg, err := config.Load()
	if err != nil {
		return err
	}
	if err := cfg.MakeHome(); err != nil {
		return err
	}
	kernel, rootfs := cfg.Muscle.FirecrackerKernel, cfg.Muscle.FirecrackerRootfs
	recipe.Rootfs = rootfs
	// A kernel without our archive of modules is the user's own, and is never replaced.
	_, noKernel := os.Stat(kernel)
	if _, notOurs := os.Stat(image.ModulesOf(kernel)); noKernel != nil || notOurs == nil && recipe.Container == "" {
		recipe.Kernel = kernel
	}
	start, stderr := time.Now(), cmd.ErrOrStderr()
	recipe.Progress = func(line string) {
		fmt.Fprintln(stderr, paint(stderr, faint, fmt.Sprintf("%4.0fs", time.Since(start).Seconds())), plain(line))
	}
	if recipe.Kernel == "" {
		recipe.Progress("Keeping the kernel at " + kernel)
	}
	if err := image.Build(cmd.Context(), recipe); err != nil {
		return err
	}
	if wantsJSON(cmd) {
		return printJSON(cmd, map[string]string{"kernel": kernel, "rootfs": rootfs})
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Kernel:     %s\nRoot image: %s\n`autonomic doctor` boots them.\n", plain(kernel), plain(rootfs))
	return nil
}

func vmProbes(ctx context.Context, cfg *config.Config) []probe {
	found := probe{Name: "sandbox firecracker", Optional: cfg.DefaultSandbox() != string(sandbox.Firecracker)}
	runner := standaloneRunner(cfg)
	defer runner.Close()
	start := time.Now()
	err := tryStep(ctx, runner, sandbox.Policy{Level: sandbox.Firecracker}, `echo changed >file; test "$(</proc/1/comm)" = init`, 0)
	if lack, ok := errors.AsType[*sandbox.UnavailableError](err); ok {
		found.Detail, found.Fix = lack.Cause, lack.Fix
	} else if err != nil {
		found.Detail, found.Fix = err.Error(), "run `autonomic vm build`"
	} else {
		found.OK = true
		found.Detail = fmt.Sprintf("%s booted a guest and ran a step in %s", cfg.Muscle.VMM, time.Since(start).Round(time.Millisecond))
	}
	return []probe{found}
}
