package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"autonomic/sandbox/internal/guard"
)

// toolchainVariables name the folder of an installed toolchain.
const toolchainVariables = `GOROOT JAVA_HOME MAVEN_HOME M2_HOME VIRTUAL_ENV CONDA_PREFIX RUSTUP_HOME PYENV_ROOT RBENV_ROOT
	NVM_DIR VOLTA_HOME ASDF_DIR ASDF_DATA_DIR MISE_DATA_DIR SDKMAN_DIR UV_PYTHON_INSTALL_DIR`

// managers are the folders, under the user's home, in which version managers
// keep programs and no credentials. The variable tells the manager where to
// look, as a step has another home.
var managers = []struct{ folder, variable string }{
	{".rustup", "RUSTUP_HOME"}, {".pyenv", "PYENV_ROOT"}, {".rbenv", "RBENV_ROOT"}, {".nvm", "NVM_DIR"},
	{".volta", "VOLTA_HOME"}, {".asdf", "ASDF_DATA_DIR"}, {".sdkman", "SDKMAN_DIR"},
	{".local/share/mise", "MISE_DATA_DIR"}, {".local/share/uv/python", "UV_PYTHON_INSTALL_DIR"},
}

// installMarks are entries that show a folder to hold one installed toolchain and nothing else.
var installMarks = []string{"pyvenv.cfg", "conda-meta", "pkg/tool", "lib/modules", "bin/m2.conf", "Cellar"}

// findToolchains returns the paths outside the system's folders that the
// programs on the user's PATH need. Of a folder such as ~/.cargo that is the
// programs and libraries alone, since credentials often lie beside them.
func (c *caller) findToolchains() []string {
	var found []string
	add := func(paths ...string) {
		for _, path := range paths {
			real, err := realPath(path)
			tooWide := guard.Within(c.home, real) || slices.Contains([]string{"/tmp", "/var/tmp", "/run", "/var"}, real)
			if path != "" && err == nil && !tooWide {
				found = append(found, filepath.Clean(path))
			}
		}
	}
	for name := range strings.FieldsSeq(toolchainVariables + " " + certificateVariables) {
		add(c.env[name])
	}
	for _, m := range managers {
		add(filepath.Join(c.home, m.folder))
	}
	add(c.goDownloads(), c.mavenRepository())
	for _, folder := range filepath.SplitList(c.env["PATH"]) {
		if guard.WithinAny(folder, systemPaths) && !guard.Within(folder, c.home) {
			continue
		}
		add(folder)
		add(c.installAround(folder)...)
		entries, _ := os.ReadDir(folder) // a PATH may name folders that are not there
		for _, entry := range entries {
			if entry.Type()&os.ModeSymlink == 0 {
				continue
			}
			if target, err := realPath(filepath.Join(folder, entry.Name())); err == nil && isProgram(target) {
				add(target)
				add(c.installAround(filepath.Dir(target))...)
			}
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// installAround returns what the programs in a bin folder need from around it.
func (c *caller) installAround(bin string) []string {
	prefix := filepath.Dir(bin)
	if before, _, ok := strings.Cut(bin, "/node_modules/"); ok {
		return []string{before + "/node_modules"}
	}
	if filepath.Base(bin) != "bin" {
		return nil
	}
	if prefix != c.home && slices.ContainsFunc(installMarks, func(mark string) bool { return exists(filepath.Join(prefix, mark)) }) {
		return []string{prefix}
	}
	parts := []string{filepath.Join(prefix, "lib"), filepath.Join(prefix, "lib64"), filepath.Join(prefix, "libexec"), filepath.Join(prefix, "include")}
	if prefix != c.home && filepath.Base(prefix) != ".local" {
		parts = append(parts, filepath.Join(prefix, "share")) // ~/.local/share holds keyrings
	}
	return parts
}

// pointAtToolchains tells version managers where their programs are.
func (c *caller) pointAtToolchains(env environment, p Policy) {
	shown := c.toolchainPaths()
	for _, m := range managers {
		if folder := filepath.Join(c.home, m.folder); env[m.variable] == "" && slices.Contains(shown, folder) {
			env[m.variable] = folder
		}
	}
	env["PYTHONUSERBASE"] = pythonBase(p)
	for _, base := range slices.Compact([]string{pythonBase(p), HomeDir + "/.local", HomeDir + "/go", HomeDir + "/.cargo"}) {
		env["PATH"] += ":" + base + "/bin"
	}
	c.lendDownloads(env, p)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func isProgram(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}
