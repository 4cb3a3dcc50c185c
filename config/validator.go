package config

// Validator is the [validator] table.
type Validator struct {
	// Rules are checked in addition to the built-in rules.
	Rules []ValidatorRule `toml:"rules"`
}

// ValidatorRule is one [[validator.rules]] entry. It sets exactly one of
// Command, Call and SQL.
type ValidatorRule struct {
	// Name is what a verdict reports as its rule.
	Name string `toml:"name"`
	// Message tells the model why it was refused and what to do instead.
	Message string `toml:"message"`
	// Command is a program followed by arguments that must all be present, in
	// any order: "git push --force|-f".
	Command string `toml:"command"`
	// Call is a Python or JavaScript function, with its module: "requests.*".
	Call string `toml:"call"`
	// SQL is a run of consecutive words in a statement: "drop index".
	SQL string `toml:"sql"`
	// Off turns off the built-in rule called Name. Such an entry sets nothing else.
	Off bool `toml:"off"`
}

func (v *Validator) defaults(*Config) {}

func (v *Validator) check(*Config) error { return nil }
