package channels

import (
	"strings"
	"testing"
	"time"
)

func newCall(key string) Call { return Call{Key: key, Since: time.Now()} }

func again(call Call) Call {
	call.Repeat = true
	return call
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got error %v, want one with %q", err, part)
	}
}
