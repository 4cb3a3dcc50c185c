package activities

import (
	"os"

	"autonomic/activities/model"
	"autonomic/activities/mouth/channels"
	"autonomic/sandbox"
)

// masker hides the workflow's secrets in what a run stores. A model reads all of a run that it started.
func (s *session) masker() *sandbox.Masker {
	if s.overMCP() {
		return s.outboundMasker()
	}
	return s.maskerWith(nil)
}

// outboundMasker hides every secret that the engine knows, in what goes to a model, a channel or memory.
func (s *session) outboundMasker() *sandbox.Masker {
	names := append(channels.Secrets(), model.KeySecret, model.VisionKeySecret)
	stored, _ := os.ReadDir(s.Config.Path("secrets")) // there may be none
	for _, file := range stored {
		names = append(names, file.Name())
	}
	return s.maskerWith(names)
}

// maskerWith reads the secrets as they are now, since one may be rotated while a run waits.
func (s *session) maskerWith(names []string) *sandbox.Masker {
	if p, err := s.plan(); err == nil {
		names = append(names, p.secrets...)
	}
	if len(names) == 0 {
		return nil
	}
	values := map[string]string{}
	for _, name := range distinct(names) {
		values[name], _ = s.Config.Secret(name) // one that is not set cannot leak
	}
	return sandbox.NewMasker(values)
}
