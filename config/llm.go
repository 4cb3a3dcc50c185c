package config

// LLM is the [llm] table.
type LLM struct {
	BaseURL        string `toml:"base_url"`
	Model          string `toml:"model"`
	EmbeddingURL   string `toml:"embedding_url"`
	EmbeddingModel string `toml:"embedding_model"`
	VisionURL      string `toml:"vision_url"`
	VisionModel    string `toml:"vision_model"`
}

func (t *LLM) defaults(*Config) { t.BaseURL = "http://127.0.0.1:8080/v1" }

func (t *LLM) check(*Config) error { return checkURL("llm.base_url", t.BaseURL) }
