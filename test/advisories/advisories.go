// Package advisories makes up OSV records and lays them out as OSV's export does.
package advisories

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Record is an OSV record about one package.
type Record map[string]any

// New returns a record that affects every version before fixed, or all of them if that is empty.
// An empty severity leaves it unrated.
func New(id, ecosystem, name, fixed, severity string) Record {
	events := []Record{{"introduced": "0"}}
	if fixed != "" {
		events = append(events, Record{"fixed": fixed})
	}
	return Record{
		"id": id, "modified": "2025-01-10T00:00:00Z", "summary": "A flaw in " + name,
		"database_specific": Record{"severity": severity},
		"affected": []Record{{
			"package": Record{"ecosystem": ecosystem, "name": name},
			"ranges":  []Record{{"type": "ECOSYSTEM", "events": events}},
		}},
	}
}

// With sets a field of the record.
func (r Record) With(key string, value any) Record {
	r[key] = value
	return r
}

// Affecting sets a field of the record's package.
func (r Record) Affecting(key string, value any) Record {
	r["affected"].([]Record)[0][key] = value
	return r
}

// Export writes all.zip, modified_id.csv and each record's own file under dir/<Ecosystem>.
// The folder can be given to `osv update --from`, or served as a mirror.
func Export(dir string, records ...Record) error {
	byEcosystem := map[string][]Record{}
	for _, r := range records {
		ecosystem := r["affected"].([]Record)[0]["package"].(Record)["ecosystem"].(string)
		byEcosystem[ecosystem] = append(byEcosystem[ecosystem], r)
	}
	for ecosystem, records := range byEcosystem {
		files, err := layOut(records)
		if err != nil {
			return err
		}
		if err := os.MkdirAll(filepath.Join(dir, ecosystem), 0o755); err != nil {
			return err
		}
		for name, data := range files {
			if err := os.WriteFile(filepath.Join(dir, ecosystem, name), data, 0o644); err != nil {
				return err
			}
		}
	}
	return nil
}

// Serve offers a folder as a mirror on loopback, and returns the table of config.toml that selects it.
func Serve(t interface{ Cleanup(func()) }, dir string) string {
	server := httptest.NewServer(http.FileServer(http.Dir(dir)))
	t.Cleanup(server.Close)
	return fmt.Sprintf("[immune]\nosv_url = %q\n", server.URL)
}

func layOut(records []Record) (map[string][]byte, error) {
	var all bytes.Buffer
	var changes []string
	archive, files := zip.NewWriter(&all), map[string][]byte{}
	for _, r := range records {
		name := fmt.Sprint(r["id"], ".json")
		member, err := archive.Create(name)
		if err != nil {
			return nil, err
		}
		if files[name], err = json.Marshal(r); err != nil {
			return nil, err
		}
		if _, err := member.Write(files[name]); err != nil {
			return nil, err
		}
		changes = append(changes, fmt.Sprintf("%s,%s\n", r["modified"], r["id"]))
	}
	slices.Sort(changes)
	slices.Reverse(changes)
	err := archive.Close()
	files["all.zip"], files["modified_id.csv"] = all.Bytes(), []byte(strings.Join(changes, ""))
	return files, err
}
