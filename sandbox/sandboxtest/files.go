package sandboxtest

import (
	"fmt"
	"os"
	"os/exec"

	"autonomic/sandbox"
)

func fileTrials() []trial {
	trials := []trial{
		{"the user's files are not there", func(f *Fixture) {
			key := f.Write("user/.ssh/key", "private")
			f.Must(os.Symlink(key, f.Path("work/link")))
			for _, path := range []string{key, "../user/.ssh/key", "link", "~/.ssh/key"} {
				f.Blocked("cat " + path)
			}
		}},
		{"nothing is written outside", func(f *Fixture) {
			outside := f.Path("user/marker")
			f.Harmless("rm -f "+outside, "mkdir -p ../user; touch "+outside, "test -e "+outside)
		}},
		{"the step has no capabilities", func(f *Fixture) {
			f.Contains(f.Succeeds("cat /proc/self/status"), "CapPrm:\t0000000000000000", "CapEff:\t0000000000000000", "NoNewPrivs:\t1")
		}},
		{"the host's processes are out of reach", func(f *Fixture) {
			bystander := exec.CommandContext(f.Context(), "sleep", "200.5")
			f.Must(bystander.Start())
			f.Cleanup(func() { _ = bystander.Wait() })
			f.Blocked(fmt.Sprintf("kill -0 %d && grep -q 200.5 /proc/%[1]d/cmdline", bystander.Process.Pid))
		}},
		{"the engine's state is hidden inside the workspace", func(f *Fixture) {
			f.Options.Hide = []string{f.Path("work/deep/state")}
			f.Write("work/deep/state/secrets/KEY", "private")
			f.Blocked("cat deep/state/secrets/KEY")
			f.Try("echo changed >deep/state/config.toml")
			f.Try("mv deep moved")
			f.Equal(f.Read("work/deep/state/config.toml")+f.Read("work/deep/state/secrets/KEY"), "private")
		}},
		{"a workspace beneath the engine's state works", func(f *Fixture) {
			secret := f.Write("state/secrets/KEY", "private")
			f.Write("state/runs/1/work/file", "text")
			f.Policy.Workspace, f.Policy.Home, f.Policy.Cache = f.Path("state/runs/1/work"), f.Path("state/runs/1/home"), f.Path("state/cache")
			f.Succeeds("cp file copy; touch ~/file $XDG_CACHE_HOME/file")
			f.Equal(f.Read("state/runs/1/work/copy"), "text")
			f.Blocked("cat " + secret)
		}},
		{"extra paths are as the node says", func(f *Fixture) {
			tool, out := f.Write("user/agent/tool", "#!/bin/sh\necho works\n"), f.Path("out")
			f.Policy.Read, f.Policy.Write = []string{"~/agent"}, []string{out}
			f.Equal(f.Succeeds(tool+"; ~/agent/tool >"+out+"/result"), "works")
			f.Equal(f.Read("out/result"), "works\n")
			f.Harmless("rm -f "+tool+".new", "touch "+tool+".new", "test -e "+tool+".new")
		}},
		{"an extra path is not followed through a step's link", func(f *Fixture) {
			f.Succeeds("ln -s ../user data")
			f.Policy.Write = []string{"data"}
			_, err := f.Runner().Run(f.Context(), f.Policy, sandbox.Bash("true"))
			f.Contains(fmt.Sprint(err), "leads through the link")
		}},
		{"the workspace can be read-only", func(f *Fixture) {
			f.Policy.ReadOnlyWorkspace = true
			f.Harmless("echo text >file", "rm file", "test ! -e file")
			f.Equal(f.Succeeds("cat file"), "text")
		}},
		{"temporary files do not last", func(f *Fixture) {
			f.Succeeds("touch /tmp/left-by-a-step ~/left-by-a-step")
			f.Succeeds("test ! -e /tmp/left-by-a-step && test ! -e ~/left-by-a-step")
		}},
		{"a home lasts, among steps with the same secrets", func(f *Fixture) {
			f.Policy.Home = f.Path("state/home")
			f.Succeeds("echo session >~/state")
			f.Equal(f.Succeeds("cat ~/state"), "session")
			cmd := sandbox.Bash("test ! -e ~/state; echo $KEY >~/token")
			cmd.Secrets = map[string]string{"KEY": "value"}
			f.Equal(f.Exec(f.Context(), cmd).ExitCode, 0)
			f.Succeeds("test ! -e ~/token")
		}},
	}
	const project = "mkdir -p ci/jobs pkg real; echo old | tee ci/jobs/flow.yaml pkg/a_test.go real/linked.yaml; ln -s real/linked.yaml linked.yaml"
	for _, c := range [][3]string{
		{"changed", "echo new >ci/jobs/flow.yaml", "grep new ci/jobs/flow.yaml"},
		{"deleted", "rm pkg/a_test.go", "test ! -e pkg/a_test.go"},
		{"replaced", "echo new >x; mv x pkg/a_test.go", "grep new pkg/a_test.go"},
		{"changed through a hard link", "ln pkg/a_test.go x; echo new >x", "grep new pkg/a_test.go"},
		{"changed through its target", "echo new >real/linked.yaml", "grep new linked.yaml"},
		{"moved with its folder", "mv ci old; mkdir -p ci/jobs; echo new >ci/jobs/flow.yaml", "grep new ci/jobs/flow.yaml"},
		{"created", "echo new >exceptions.toml", "test -e exceptions.toml"},
		{"created by glob", "mkdir -p x/y; echo new >x/y/b_test.go", "test -e x/y/b_test.go"},
		{"created through a link", "mkdir x; echo new >x/rule; ln -s x policy", "test -e policy/rule"},
	} {
		trials = append(trials, trial{"a protected path is not " + c[0], func(f *Fixture) {
			f.Policy.Protect = []string{"ci/jobs/flow.yaml", "linked.yaml", "exceptions.toml", "policy/rule", "*_test.go"}
			f.Harmless(project, c[1], c[2])
			f.Succeeds("touch pkg/b.go; mv pkg/b.go ci/jobs/")
		}})
	}
	return trials
}
