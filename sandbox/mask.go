package sandbox

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"io"
	"net/url"
	"slices"
	"strings"
)

// Mask stands in for a secret.
const Mask = "***"

const (
	// minMaskedValue keeps a one-letter secret from blotting out a whole log.
	minMaskedValue = 4
	// minMaskedPart does the same for single lines and encoded forms, so that
	// the braces of a JSON key survive.
	minMaskedPart = 8
)

// Masker hides secrets in text: whole values, their substantial lines, and
// their base64, hex, URL and JSON forms, also where a line break splits one.
// It is safe for concurrent use, and a nil Masker hides nothing.
type Masker struct {
	// forms holds the texts to hide, without line breaks.
	forms   [][]byte
	longest int
}

// NewMasker returns a Masker for the values of secrets.
func NewMasker(secrets map[string]string) *Masker {
	forms := map[string]bool{}
	add := func(least int, texts ...string) {
		for _, text := range texts {
			if text = string(withoutBreaks([]byte(strings.TrimSpace(text)))); len(text) >= least {
				forms[text] = true
			}
		}
	}
	for _, value := range secrets {
		value = strings.TrimSpace(value)
		if len(value) < minMaskedValue {
			continue
		}
		add(minMaskedValue, value)
		add(minMaskedValue, wholeEncodings(value)...)
		add(minMaskedPart, embeddedBase64(value)...)
		add(minMaskedPart, strings.Split(value, "\n")...)
		if address, err := url.Parse(value); err == nil {
			password, _ := address.User.Password()
			add(minMaskedPart, password)
		}
	}
	m := &Masker{}
	for form := range forms {
		m.forms = append(m.forms, []byte(form))
		m.longest = max(m.longest, len(form))
	}
	return m
}

func wholeEncodings(value string) []string {
	var plain strings.Builder
	encoder := json.NewEncoder(&plain)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // a string always encodes
	escaped, _ := json.Marshal(value)
	inHex := hex.EncodeToString([]byte(value))
	return []string{
		plain.String()[1 : plain.Len()-2], string(escaped[1 : len(escaped)-1]),
		url.QueryEscape(value), url.PathEscape(value), strings.ReplaceAll(url.QueryEscape(value), "+", "%20"),
		inHex, strings.ToUpper(inHex),
		base64.StdEncoding.EncodeToString([]byte(value)), base64.StdEncoding.EncodeToString([]byte(value + "\n")),
	}
}

// embeddedBase64 returns the characters that the value alone decides when it
// is encoded as part of a longer text, for each place in a three-byte group.
func embeddedBase64(value string) []string {
	var forms []string
	for shift := range 3 {
		shifted := append(make([]byte, shift), value...)
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			forms = append(forms, encoding.EncodeToString(shifted)[(shift*8+5)/6:len(shifted)*8/6])
		}
	}
	return forms
}

// String returns text with its secrets masked.
func (m *Masker) String(text string) string {
	if m == nil || len(m.forms) == 0 {
		return text
	}
	var masked strings.Builder
	w := m.Writer(&masked)
	_, _ = io.WriteString(w, text) // a Builder never fails
	_ = w.Close()
	return masked.String()
}

// Writer returns a writer that masks what it passes to dst. It holds back only
// an ending that may be the start of a secret; Close sends that, and leaves dst open.
func (m *Masker) Writer(dst io.Writer) io.WriteCloser {
	return &maskWriter{masker: m, dst: dst}
}

type maskWriter struct {
	masker *Masker
	dst    io.Writer
	// held has not been sent, as it may be the start of a secret.
	held []byte
	// past has been sent or masked, but a secret may begin in it. It has no line breaks.
	past []byte
	// covered is how far, from the start of past, the last mask reaches.
	covered int
}

// maxHeldBreaks bounds the line breaks that are held back with a possible secret.
const maxHeldBreaks = 64 << 10

func (w *maskWriter) Write(data []byte) (int, error) {
	if w.masker == nil || len(w.masker.forms) == 0 {
		return w.dst.Write(data)
	}
	w.held = append(w.held, data...)
	return len(data), w.flush(false)
}

func (w *maskWriter) Close() error {
	return w.flush(true)
}

// flush sends what is settled. Secrets are sought in the text without its line
// breaks, since base64 wraps its lines and a terminal adds carriage returns.
func (w *maskWriter) flush(final bool) error {
	if len(w.held) == 0 {
		return nil
	}
	position := len(w.past)
	text := slices.Concat(w.past, withoutBreaks(w.held))
	undecided := w.masker.undecided(text)
	settled := max(undecided, position)
	// A finished line is not kept from a live log for the sake of its last few letters.
	lineEnded := w.held[len(w.held)-1] == '\n' && len(text)-undecided < minMaskedValue
	if final || lineEnded || len(w.held)-len(text) > maxHeldBreaks {
		settled = len(text)
	}
	out := make([]byte, 0, len(w.held))
	spans := w.masker.find(text)
	taken := 0
	for _, b := range w.held {
		isBreak := b == '\n' || b == '\r'
		if !isBreak && position == settled {
			break
		}
		for ; !isBreak && len(spans) > 0 && spans[0].start <= position; spans = spans[1:] {
			if position >= w.covered && spans[0].end > position {
				out = append(out, Mask...)
			}
			w.covered = max(w.covered, spans[0].end)
		}
		if position >= w.covered {
			out = append(out, b)
		}
		if taken++; !isBreak {
			position++
		}
	}
	w.held = append(w.held[:0], w.held[taken:]...)
	w.past = append(w.past[:0], text[undecided:settled]...)
	w.covered = max(0, w.covered-undecided)
	if len(out) == 0 {
		return nil
	}
	_, err := w.dst.Write(out)
	return err
}

type span struct{ start, end int }

// find returns every place where a form occurs, in order.
func (m *Masker) find(text []byte) []span {
	var spans []span
	for _, form := range m.forms {
		for from := 0; ; from++ {
			at := bytes.Index(text[from:], form)
			if at < 0 {
				break
			}
			from += at
			spans = append(spans, span{from, from + len(form)})
		}
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	return spans
}

// undecided returns where the longest ending of text that a form starts with begins.
func (m *Masker) undecided(text []byte) int {
	for start := max(0, len(text)-m.longest+1); start < len(text); start++ {
		for _, form := range m.forms {
			if len(form) > len(text)-start && bytes.HasPrefix(form, text[start:]) {
				return start
			}
		}
	}
	return len(text)
}

func withoutBreaks(text []byte) []byte {
	return bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\n"), nil), []byte("\r"), nil)
}
