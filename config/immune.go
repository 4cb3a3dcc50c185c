package config

// Immune is the [immune] table: the dependency gate.
type Immune struct {
	// OSVScanEnabled turns the gate on. The default is true.
	OSVScanEnabled bool `toml:"osv_scan_enabled"`
	// OSVCacheDir holds the advisory database.
	OSVCacheDir string `toml:"osv_cache_dir"`
	// OSVURL is a mirror of OSV's export. Empty selects OSV's own.
	OSVURL string `toml:"osv_url"`
	// OSVMaxAgeDays is the age past which the database must be refreshed. The default is 7.
	// Zero refreshes it before every scan.
	OSVMaxAgeDays float64 `toml:"osv_max_age_days"`
	// SandboxDefault is read through Config.DefaultSandbox.
	SandboxDefault string `toml:"sandbox_default"`
	// CommandValidationEnabled is read through Config.Validation.
	CommandValidationEnabled *bool `toml:"command_validation_enabled"`
}

func (i *Immune) defaults(*Config) {
	*i = Immune{OSVScanEnabled: true, OSVCacheDir: "data/immune/osv-cache", OSVMaxAgeDays: 7}
}

func (i *Immune) check(c *Config) error {
	i.OSVCacheDir = c.Expand(i.OSVCacheDir)
	if !(i.OSVMaxAgeDays >= 0 && i.OSVMaxAgeDays <= 36500) {
		return bad("immune.osv_max_age_days", "%v is out of range; use 0 to 36500", i.OSVMaxAgeDays)
	}
	return checkURL("immune.osv_url", i.OSVURL)
}
