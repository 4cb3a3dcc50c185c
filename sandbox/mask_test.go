package sandbox_test

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"autonomic/sandbox"
)

const fakeKey = "{\n  \"private_key\": \"made-up-0123456789-abcdefghijklmnopqrstuvwxyz\",\n  \"id\": \"also-made-up\"\n}\n"

func TestMaskerHidesEachForm(t *testing.T) {
	m := sandbox.NewMasker(map[string]string{"KEY": fakeKey, "TOKEN": "s3cr3t/+to ken", "DB": "postgres://me:hunter2222@db.example/x", "FLAG": "1"})
	inJSON, _ := json.Marshal(fakeKey)
	wrapped := base64.StdEncoding.EncodeToString([]byte(fakeKey))
	for text, want := range map[string]string{
		"a s3cr3t/+to ken b":                      "a *** b",
		"?t=s3cr3t%2F%2Bto+ken&":                  "?t=***&",
		"czNjcjN0Lyt0byBrZW4=":                    "***",
		"czNjcjN0Lyt0byBrZW4K\n":                  "***\n",
		"7333637233742f2b746f206b656e":            "***",
		"password hunter2222":                     "password ***",
		fakeKey:                                   "***\n",
		strings.ReplaceAll(fakeKey, "\n", "\r\n"): "***\r\n",
		string(inJSON):                            `"***\n"`,
		wrapped[:76] + "\n" + wrapped[76:] + "\n": "***\n",
		`> "id": "also-made-up"`:                  "> ***",
		"{\n  \"ok\": 1\n}\n":                     "{\n  \"ok\": 1\n}\n",
	} {
		if got := m.String(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestMaskerDoesNotDelayAFinishedLine(t *testing.T) {
	var out strings.Builder
	w := sandbox.NewMasker(map[string]string{"KEY": "secret-value"}).Writer(&out)
	_, _ = io.WriteString(w, "running tests\n")
	if out.String() != "running tests\n" {
		t.Errorf("got %q", &out)
	}
}

func TestMaskerFindsASecretInsideLongerBase64(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := rapid.StringMatching(`[!-~]{12,40}`).Draw(t, "secret")
		before := rapid.StringMatching(`[a-z:]{0,5}`).Draw(t, "before")
		masked := sandbox.NewMasker(map[string]string{"KEY": secret}).String(base64.StdEncoding.EncodeToString([]byte(before + secret + "!")))
		if most := (len(before)+1)*4/3 + 8; len(strings.ReplaceAll(masked, "*", "")) > most {
			t.Fatalf("%q is left", masked)
		}
	})
}

// checkSplit writes text in pieces, which must give what one write gives.
func checkSplit(t rapid.TB, secret, text string, size int) {
	m := sandbox.NewMasker(map[string]string{"KEY": secret})
	var out strings.Builder
	w := m.Writer(&out)
	for rest := text; rest != ""; rest = rest[min(size, len(rest)):] {
		_, _ = io.WriteString(w, rest[:min(size, len(rest))])
	}
	_ = w.Close()
	if plain := !strings.ContainsAny(secret, "*\r\n") && len(strings.TrimSpace(secret)) >= 4; plain && strings.Contains(out.String(), secret) {
		t.Fatalf("%q shows in %q", secret, &out)
	}
	// The first letters of a secret are not held back at the end of a line.
	if whole := m.String(text); !strings.Contains(text, "\n") && out.String() != whole {
		t.Fatalf("in pieces %q, whole %q", &out, whole)
	}
}

func TestMaskerIgnoresHowWritesAreSplit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := rapid.StringMatching(`[ab]{4,9}`).Draw(t, "secret")
		parts := rapid.SliceOf(rapid.SampledFrom([]string{secret, secret[:3], secret[2:], "a", "b", " ", "\n"})).Draw(t, "parts")
		checkSplit(t, secret, strings.Join(parts, ""), rapid.IntRange(1, 12).Draw(t, "size"))
	})
}

func FuzzMasker(f *testing.F) {
	f.Add("abab", "ababab\nab\r\n", uint8(3))
	f.Fuzz(func(t *testing.T, secret, text string, size uint8) {
		checkSplit(t, secret, text+secret+text, int(size)+1)
	})
}
