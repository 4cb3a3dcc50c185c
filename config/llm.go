package config

import "math"

// LLM is the [llm] table.
type LLM struct {
	// BaseURL is an OpenAI-compatible endpoint. The default is llama-server's, on this machine.
	BaseURL string `toml:"base_url"`
	// Model may be empty for a server that has only one.
	Model          string `toml:"model"`
	EmbeddingURL   string `toml:"embedding_url"`
	EmbeddingModel string `toml:"embedding_model"`
	// VisionURL takes prompts with images. While it is empty they go to BaseURL, if that is on this machine.
	VisionURL   string `toml:"vision_url"`
	VisionModel string `toml:"vision_model"`
	// ContextTokens is the model's window, for question and answer together. The default is 16384.
	ContextTokens int `toml:"context_tokens"`
	// Temperature is left to the server unless it is set.
	Temperature *float64 `toml:"temperature"`
	// RetrySeconds is how long an endpoint that is down or failing is tried again. The default is 10.
	RetrySeconds int `toml:"retry_seconds"`
	// PatienceSeconds is how long an endpoint may load its model, limit our rate or send nothing.
	// The default is 600.
	PatienceSeconds int `toml:"patience_seconds"`
}

func (t *LLM) defaults(*Config) {
	*t = LLM{BaseURL: "http://127.0.0.1:8080/v1", ContextTokens: 16384, RetrySeconds: 10, PatienceSeconds: 600}
}

func (t *LLM) check(*Config) error {
	const day = 86_400
	switch {
	case t.BaseURL == "":
		return bad("llm.base_url", "it is empty; remove the line, or write an address such as http://127.0.0.1:8080/v1")
	case t.ContextTokens < 256 || t.ContextTokens > math.MaxInt32:
		return bad("llm.context_tokens", "%d is out of range; give the model's window, 256 tokens or more", t.ContextTokens)
	case t.Temperature != nil && !(*t.Temperature >= 0 && *t.Temperature <= 2):
		return bad("llm.temperature", "%v is out of range; use 0 to 2", *t.Temperature)
	case t.RetrySeconds < 0 || t.RetrySeconds > day:
		return bad("llm.retry_seconds", "%d is out of range; use 0 to %d", t.RetrySeconds, day)
	case t.PatienceSeconds < 1 || t.PatienceSeconds > day:
		return bad("llm.patience_seconds", "%d is out of range; use 1 to %d", t.PatienceSeconds, day)
	}
	for _, address := range [][2]string{{"llm.base_url", t.BaseURL}, {"llm.vision_url", t.VisionURL}, {"llm.embedding_url", t.EmbeddingURL}} {
		if err := checkURL(address[0], address[1]); err != nil {
			return err
		}
	}
	return nil
}
