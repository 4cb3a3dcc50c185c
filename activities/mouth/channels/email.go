package channels

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/textproto"
	"os"
	"strings"

	"github.com/wneessen/go-mail"
)

// SMTP is a mail server. The connection is always encrypted and its certificate checked.
type SMTP struct {
	Host string
	Port int
	// ImplicitTLS starts with TLS, as on port 465, and not with STARTTLS.
	ImplicitTLS bool
	// CAFile holds the certificates to trust in place of the system's.
	CAFile string
	// An empty Username means no login.
	Username, Password string
	From               string
}

// Email is a plain-text message.
type Email struct {
	To, Cc        []string
	Subject, Body string
}

// Send delivers a message at most once, and returns its Message-ID, which depends only on the call's key.
func (s SMTP) Send(ctx context.Context, call Call, email Email) (string, error) {
	message, err := s.compose(call, email)
	if err != nil {
		return "", err
	}
	client, err := s.client()
	if err != nil {
		return "", err
	}
	return message.GetMessageID(), atMostOnce(ctx, func() error {
		session, err := client.DialToSMTPClientWithContext(ctx)
		if err != nil {
			return s.connectError(err)
		}
		defer context.AfterFunc(ctx, func() { _ = session.Text.Close() })()
		err = client.SendWithSMTPClient(session, message)
		if message.IsDelivered() {
			_ = session.Quit() // The server has the message, however the goodbye goes.
			err = nil
		}
		_ = session.Close()
		return sendError(err)
	})
}

// Probe connects and logs in, and sends nothing.
func (s SMTP) Probe(ctx context.Context) error {
	client, err := s.client()
	if err != nil {
		return err
	}
	if err := client.DialWithContext(ctx); err != nil {
		return s.connectError(err)
	}
	return client.Close()
}

func (s SMTP) compose(call Call, email Email) (*mail.Msg, error) {
	// A command's output usually ends in a line break.
	subject := strings.TrimSpace(email.Subject)
	if strings.ContainsAny(subject, "\r\n") {
		return nil, errors.New("the subject has a line break; keep it to one line and put the rest in the body")
	}
	if len(email.To) == 0 {
		return nil, errors.New("the email has no recipient; list one under `to`")
	}
	message := mail.NewMsg(mail.WithNoDefaultUserAgent())
	if err := errors.Join(checkSize("the email", subject+email.Body),
		message.From(s.From), message.To(email.To...), message.Cc(email.Cc...)); err != nil {
		return nil, err
	}
	from := message.GetFrom()[0].Address
	message.SetMessageIDWithValue(call.Mark() + from[strings.LastIndex(from, "@"):])
	message.SetGenHeader("Auto-Submitted", "auto-generated")
	message.Subject(subject)
	message.SetBodyString(mail.TypeTextPlain, email.Body)
	return message, nil
}

func (s SMTP) client() (*mail.Client, error) {
	trust := &tls.Config{ServerName: s.Host, MinVersion: tls.VersionTLS12}
	if s.CAFile != "" {
		pem, err := os.ReadFile(s.CAFile)
		if err != nil {
			return nil, fmt.Errorf("[smtp] ca_file: %w", err)
		}
		if trust.RootCAs = x509.NewCertPool(); !trust.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("[smtp] ca_file %s holds no PEM certificate", s.CAFile)
		}
	}
	options := []mail.Option{
		mail.WithPort(s.Port), mail.WithTimeout(requestTimeout),
		mail.WithTLSPolicy(mail.TLSMandatory), mail.WithTLSConfig(trust),
	}
	if s.ImplicitTLS {
		options = append(options, mail.WithSSL())
	}
	if s.Username != "" {
		options = append(options, mail.WithSMTPAuth(mail.SMTPAuthAutoDiscover), mail.WithUsername(s.Username), mail.WithPassword(s.Password))
	}
	return mail.NewClient(s.Host, options...)
}

func (s SMTP) connectError(cause error) error {
	err := fmt.Errorf("cannot connect to the mail server %s:%d: %w; check [smtp] and the secret SMTP_PASSWORD", s.Host, s.Port, cause)
	reply, replied := errors.AsType[*textproto.Error](cause)
	if replied && reply.Code/100 == 4 || !transportSetback(cause).arrived {
		return &setback{error: err}
	}
	return err
}

func sendError(cause error) error {
	failure, ok := errors.AsType[*mail.SendError](cause)
	if !ok {
		return cause
	}
	err := fmt.Errorf("cannot send the email: %w", cause)
	if failure.ErrorCode()/100 == 5 {
		return err
	}
	// The message is handed over by its last line. Silence after that settles nothing.
	return &setback{error: err, arrived: failure.Reason == mail.ErrSMTPDataClose && failure.ErrorCode() == 0}
}
