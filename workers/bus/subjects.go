package bus

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
)

// CheckTrigger refuses a subject that could never start a workflow.
func CheckTrigger(subject string) error {
	if err := checkSubject(subject); err != nil {
		return err
	}
	if strings.HasPrefix(subject, Prefix+"trigger.") || strings.HasPrefix(subject, externalPrefix) || strings.ContainsAny(subject[:1], "$_") {
		return fmt.Errorf("messages on %q never start a workflow; see docs/events.md for those that do", subject)
	}
	return nil
}

// checkSubject refuses a subject that is malformed, or that no event of the engine could match.
func checkSubject(subject string) error {
	if !server.IsValidSubject(subject) {
		return fmt.Errorf("%q is not a NATS subject; write words joined by dots, with * for one word or a final > for the rest", subject)
	}
	if !strings.HasPrefix(subject, Prefix) {
		return nil
	}
	matches := func(subject string) bool {
		return server.SubjectsCollide(subject, externalPrefix+">") ||
			slices.ContainsFunc(Types, func(t string) bool { return server.SubjectsCollide(subject, Prefix+t+".*.*") })
	}
	switch {
	case matches(subject):
		return nil
	case matches(subject + ".>"):
		return fmt.Errorf("no event has the subject %q, as the workflow and the run come last; write %q", subject, subject+".>")
	}
	return fmt.Errorf("no event has the subject %q; subjects are %sTYPE.WORKFLOW.RUN, and the types are %s", subject, Prefix, strings.Join(Types, ", "))
}
