package memory

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const twoLines = `{"id": "7", "text": "Zoë owns it", "scope_key": "p", "confidence": 0.5, "invalid_at": "2030-01-02", "stored_at": "2020-01-01"}
{"text": "everyone", "scope": "global", "stored_at": "2020-01-01"}
`

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want, err := readLines("f", strings.NewReader(twoLines), Keys{})
	check(t, err)
	same(t, "the first line", record{
		ID: "7", Text: "Zoë owns it", Place: Place{Project, "p"}, Confidence: 0.5, Source: "import",
		InvalidAt: new(time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC)), StoredAt: time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC),
	}, want[0])
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(twoLines)
	check(t, err)
	for name, variant := range map[string]string{
		"CRLF and blank lines": strings.ReplaceAll(twoLines, "\n", "\r\n \r\n"),
		"joined files' marks":  strings.ReplaceAll(twoLines, "{", "\ufeff{"),
		"UTF-16":               utf16,
		"letter case":          strings.NewReplacer("global", "Global", "text", "Text").Replace(twoLines),
		"numbers and nulls":    strings.NewReplacer(`"7"`, "7", "0.5", `"0.5"`, `"scope":`, `"id": null, "valid_from": null, "scope":`).Replace(twoLines),
	} {
		got, err := readLines("f", strings.NewReader(variant), Keys{})
		check(t, err)
		same(t, name, want, got)
	}
}

func TestABadLineIsNamed(t *testing.T) {
	for line, want := range map[string]string{
		`{"text": "a"}`:                     "a project fact needs a key",
		`{"text": "a", "expires": "1d"}`:    `unknown field "expires"`,
		`{"text": 3}`:                       `"text" cannot be a JSON number`,
		`{"text": "a", "confidence": "hi"}`: `"hi"`,
		`{"text": "a", "confidence": 80}`:   "out of range",
		`{"invalid_at": "01/02/2024"}`:      `invalid_at: "01/02/2024" is not a time`,
		`{"text": "a"} {"text": "b"}`:       "not one JSON object",
		`[{"text": "a"}]`:                   "a JSON array",
		`{"text": "a`:                       "not one JSON object",
		"{\"text\": \"caf\xe9\"}":           "save the file as UTF-8",
		`{"format": 2, "shape": "new"}`:     "upgrade Autonomic",
		strings.Repeat("x", 2<<20):          "longer than 1 MiB",
	} {
		_, err := readLines("f.jsonl", strings.NewReader(twoLines+line), Keys{})
		refused(t, err, "f.jsonl:3: ")
		refused(t, err, want)
	}
}

func TestTimes(t *testing.T) {
	now := time.Date(2027, 3, 1, 12, 0, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"2027-03-31":                 "2027-03-31T00:00:00Z",
		"2027-03-31 08:30":           "2027-03-31T08:30:00Z",
		"2027-03-31t08:30:01.5z":     "2027-03-31T08:30:01.5Z",
		"2027-03-31 08:30:01 +0200":  "2027-03-31T06:30:01Z",
		"2027-03-31 08:30:01.123+02": "2027-03-31T06:30:01.123Z",
		"2027-03-31 08:30:01 UTC":    "2027-03-31T08:30:01Z",
		"30d":                        "2027-03-31T12:00:00Z",
		"1d 12h":                     "2027-03-03T00:00:00Z",
		"1h30m":                      "2027-03-01T13:30:00Z",
	} {
		got, err := parseTime("at", text, now)
		check(t, err)
		same(t, text, want, got.UTC().Format(time.RFC3339Nano))
	}
	for _, text := range []string{"0", "1700000000", "2027-02-30", "2027-03-31 08:30 EST", "0001-01-01", "tomorrow"} {
		_, err := parseTime("at", text, now)
		refused(t, err, "is not a time")
	}
}

// Whatever is read can be written, and read again as the same.
func FuzzReadLines(f *testing.F) {
	f.Add([]byte(twoLines))
	f.Add([]byte(`{"text": "\ud800 x", "id": 1e3, "valid_from": "9999-12-31T23:00-05", "invalid_at": "-3d"}`))
	f.Fuzz(func(t *testing.T, file []byte) {
		records, err := readLines("f", bytes.NewReader(file), here)
		if err != nil {
			return
		}
		var lines bytes.Buffer
		check(t, writeLines(&lines, column(records, func(r record) row { return row{record: r} })))
		again, err := readLines("f", &lines, Keys{})
		check(t, err)
		same(t, "facts", column(records, record.digest), column(again, record.digest))
	})
}
