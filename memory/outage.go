package memory

import (
	"errors"
	"io"
	"net"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// Outage reports whether an error means that the server is away, so that the same call may succeed later.
func Outage(err error) bool {
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok {
		// A lost connection, a shutdown or start, or too many clients.
		return strings.HasPrefix(answer.Code, "08") || strings.HasPrefix(answer.Code, "57P") || answer.Code == "53300"
	}
	_, network := errors.AsType[*net.OpError](err)
	return network || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) || errors.Is(err, pgconn.ErrConnClosed)
}
