package vm

import (
	"slices"
	"strings"
	"sync"
	"unicode"
)

const consoleBytes = 32 << 10

// console keeps the end of what the VMM and the guest's kernel print, which has no bound.
type console struct {
	mu   sync.Mutex
	tail []byte
}

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tail = append(c.tail, p...); len(c.tail) > 2*consoleBytes {
		c.tail = slices.Clone(c.tail[len(c.tail)-consoleBytes:])
	}
	return len(p), nil
}

func (c *console) text() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return string(c.tail)
}

func (c *console) ranOutOfMemory() bool {
	return strings.Contains(c.text(), "deadlocked on memory") || strings.Contains(c.text(), "Initramfs unpacking failed: write error")
}

// summary is the kernel's reason for a panic, or else the last few lines.
func (c *console) summary() string {
	lines := strings.FieldsFunc(c.text(), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range lines {
		if at := strings.Index(line, "Kernel panic"); at >= 0 {
			return printable(line[at:])
		}
	}
	if len(lines) == 0 {
		return "it printed nothing"
	}
	return printable(strings.Join(lines[max(0, len(lines)-4):], " | "))
}

// printable makes the guest's words fit for one line of an error.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text[:min(len(text), 600)])
}
