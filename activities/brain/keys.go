package brain

import (
	"strings"

	"autonomic/activities/record"
)

// RunKey names a run's own session, and the run as a reader. An id chosen with Temporal's
// tools can be used again, in any project, so the execution tells such runs apart.
func RunKey(id, execution string) string {
	if execution == "" {
		return id
	}
	return id + "@" + execution
}

// NamedSession is the key of a session that a workflow names. It lies within the project,
// since the name may come from an input.
func NamedSession(project, name string) string { return project + "#" + name }

// sessionOver holds once retention has removed a session's run. Until then a retry can read it again.
func sessionOver(home record.Home, key string) bool {
	id := key
	if at := strings.LastIndex(key, "@"); at >= 0 {
		id = key[:at]
	}
	view, err := home.Read(id, nil)
	return err == nil && view.Pruned()
}
