package cluster

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

// Install says how to get what Find looks for.
const Install = "install it with `micromamba create -p ~/postgres -c conda-forge postgresql pgvector` " +
	"and add ~/postgres/bin to the PATH, or set database_url under [brain]"

// Find returns the folder of the first Postgres on the PATH that has pgvector.
func Find(path string) (string, error) {
	problem := errors.New("memory needs Postgres with pgvector, and there is no `postgres` on the PATH")
	for _, dir := range filepath.SplitList(path) {
		program, err := filepath.EvalSymlinks(filepath.Join(dir, "postgres"))
		if err != nil || !filepath.IsAbs(dir) {
			continue
		}
		if bin := filepath.Dir(program); hasVector(bin) {
			return bin, nil
		}
		problem = fmt.Errorf("memory needs Postgres with pgvector, and %s has no pgvector", program)
	}
	return "", fmt.Errorf("%w; %s", problem, Install)
}

// hasVector looks where packages put the library, and only then pays for running pg_config.
func hasVector(bin string) bool {
	holds := func(pattern string) bool {
		found, _ := filepath.Glob(filepath.Join(pattern, "vector.*"))
		return len(found) > 0
	}
	if holds(bin+"/../lib") || holds(bin+"/../lib*/p[og]s*") {
		return true
	}
	dir, err := exec.Command(filepath.Join(bin, "pg_config"), "--pkglibdir").Output()
	return err == nil && holds(strings.TrimSpace(string(dir)))
}
