package channels

import (
	"errors"
	"io"
	"mime"
	"mime/quotedprintable"
	"testing"

	"autonomic/test/smtpd"
)

func startSMTP(t *testing.T, mode string) (*smtpd.Server, SMTP) {
	t.Parallel()
	server := smtpd.Start(t, mode)
	return server, SMTP{
		Host: "127.0.0.1", Port: server.Port, ImplicitTLS: mode == "implicit", CAFile: server.CAFile,
		Username: smtpd.Username, Password: smtpd.Password, From: "Autonomic <bot@corp.example>",
	}
}

func TestEmailArrivesIntact(t *testing.T) {
	for _, mode := range []string{"starttls", "implicit"} {
		t.Run(mode, func(t *testing.T) {
			server, client := startSMTP(t, mode)
			const body = "Bcc: spy@evil.example\r\n.\r\nRCPT TO:<spy@evil.example>\r\nGrüße\r\n"
			id := must(client.Send(t.Context(), newCall("k"), Email{
				To: []string{"greylist@corp.example"}, Cc: []string{"Ops <ops@corp.example>"}, Subject: "Größe ✓\n", Body: body,
			}))
			received := server.Received(t)
			if len(received) != 1 {
				t.Fatalf("got %d messages", len(received))
			}
			header := received[0].Header
			if header.Get("X-Envelope-To") != "greylist@corp.example,ops@corp.example" || header.Get("Message-ID") != id ||
				must(new(mime.WordDecoder).DecodeHeader(header.Get("Subject"))) != "Größe ✓" {
				t.Errorf("got %v", header)
			}
			if got := string(must(io.ReadAll(quotedprintable.NewReader(received[0].Body)))); got != body {
				t.Errorf("got %q", got)
			}
		})
	}
}

func TestEmailIsNotResentAfterSilence(t *testing.T) {
	server, client := startSMTP(t, "starttls")
	_, err := client.Send(t.Context(), newCall("k"), Email{To: []string{"hangup@corp.example"}})
	if got := len(server.Received(t)); !errors.Is(err, ErrUnknownOutcome) || got != 1 {
		t.Errorf("got %v and %d messages", err, got)
	}
}

func TestEmailRefusals(t *testing.T) {
	server, good := startSMTP(t, "starttls")
	plain := smtpd.Start(t, "plain")
	for want, spoil := range map[string]func(*SMTP, *Email){
		"line break":           func(_ *SMTP, e *Email) { e.Subject = "hi\r\nBcc: spy@evil.example" },
		"parse mail address":   func(_ *SMTP, e *Email) { e.Cc = []string{"a@corp.example, spy@evil.example"} },
		"no such user":         func(_ *SMTP, e *Email) { e.Cc = []string{"nobody@corp.example"} },
		"no recipient":         func(_ *SMTP, e *Email) { e.To = nil },
		"535":                  func(s *SMTP, _ *Email) { s.Password = "wrong" },
		"unknown authority":    func(s *SMTP, _ *Email) { s.CAFile = "" },
		"not support STARTTLS": func(s *SMTP, _ *Email) { s.Port = plain.Port },
	} {
		client, email := good, Email{To: []string{"ops@corp.example"}}
		spoil(&client, &email)
		_, err := client.Send(t.Context(), newCall("k"), email)
		wantError(t, err, want)
		if errors.Is(err, ErrUnknownOutcome) {
			t.Errorf("%s: nothing was sent, yet %v", want, err)
		}
	}
	if got := len(server.Received(t)) + len(plain.Received(t)); got != 0 {
		t.Errorf("%d messages got through", got)
	}
}
