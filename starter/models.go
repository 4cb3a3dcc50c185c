package starter

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"autonomic/activities/model"
	"autonomic/config"
)

// modelProbes asks the chat endpoint, and the vision endpoint if there is one, what they serve.
func modelProbes(ctx context.Context, cfg *config.Config) []probe {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	chat, _ := modelProbe(ctx, cfg, "model", model.Chat)
	if cfg.LLM.VisionURL == "" {
		return []probe{chat}
	}
	vision, server := modelProbe(ctx, cfg, "vision model", model.Vision)
	if vision.OK && server.Blind {
		vision.OK, vision.Detail, vision.Fix = false, vision.Detail+", and takes no images", "start llama-server with the model's projector: --mmproj FILE"
	}
	return []probe{chat, vision}
}

func modelProbe(ctx context.Context, cfg *config.Config, name string, connect func(*config.Config) (*model.Client, error)) (probe, model.Server) {
	found := probe{Name: name, Optional: true}
	var server model.Server
	client, err := connect(cfg)
	if err == nil {
		server, err = client.Describe(ctx)
	}
	if err != nil {
		found.Detail, found.Fix, _ = strings.Cut(err.Error(), "; ")
		return found, server
	}
	found.Detail = client.String() + " answers"
	if len(server.Models) == 1 {
		found.Detail = client.String() + " serves " + server.Models[0]
	}
	switch {
	case len(server.Models) > 1 && !slices.Contains(server.Models, client.Model()) && !slices.Contains(server.Models, client.Model()+":latest"):
		found.Detail += fmt.Sprintf(", but has no model %q", client.Model())
		found.Fix = "name one of its models in [llm]: " + strings.Join(server.Models[:min(len(server.Models), 10)], ", ")
	case name == "model" && server.Window > 0 && server.Window < cfg.LLM.ContextTokens:
		found.Detail += fmt.Sprintf(", with a context of only %d tokens", server.Window)
		found.Fix = fmt.Sprintf("start it with -c %d, or set llm.context_tokens = %d", cfg.LLM.ContextTokens, server.Window)
	}
	found.OK = found.Fix == ""
	return found, server
}
