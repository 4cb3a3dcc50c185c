package starter

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"autonomic/activities/mouth/validator"
	"autonomic/config"
)

func validateCommands() []*cobra.Command {
	var language string
	var lines bool
	cmd := &cobra.Command{
		Use:   "validate",
		Short: "Check code from standard input as generated code is checked, without running it",
		Example: `  echo 'make test' | autonomic validate
  autonomic validate --language python < fix.py
  autonomic validate --jsonl < commands.jsonl`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := validator.Language(language); err != nil {
				return err
			}
			cfg, err := config.Load()
			if err != nil {
				return err
			}
			v, err := validator.New(cfg.Validator.Rules)
			if err != nil {
				return fmt.Errorf("%s: %w", cfg.File(), err)
			}
			if isTerminal(cmd.InOrStdin()) {
				cmd.PrintErrln("Type the code, then press Ctrl-D.")
			}
			input := transform.NewReader(cmd.InOrStdin(), unicode.BOMOverride(transform.Nop))
			// A read from standard input cannot be interrupted, so Ctrl-C leaves it behind.
			done := make(chan error, 1)
			go func() {
				if lines {
					done <- validateLines(cmd, v, language, input)
				} else {
					done <- validateOne(cmd, v, language, input)
				}
			}()
			select {
			case err := <-done:
				return err
			case <-cmd.Context().Done():
				return exitError(exitUnable)
			}
		},
	}
	cmd.Flags().StringVarP(&language, "language", "l", "bash", "bash, python, typescript, javascript or sql")
	cmd.Flags().BoolVar(&lines, "jsonl", false, `read {"command", "language"} lines and write one verdict for each`)
	return []*cobra.Command{cmd}
}

func validateOne(cmd *cobra.Command, v *validator.Validator, language string, input io.Reader) error {
	code, err := io.ReadAll(io.LimitReader(input, validator.MaxSize+1))
	if err != nil {
		return fmt.Errorf("reading standard input: %w", err)
	}
	verdict, out := v.Check(language, string(code)), cmd.OutOrStdout()
	switch {
	case wantsJSON(cmd):
		err = printJSON(cmd, verdict)
	case verdict.OK:
		_, err = fmt.Fprintln(out, paint(out, green, "ok"))
	default:
		_, err = fmt.Fprintf(out, "%s (%s): %s\n", paint(out, red, "rejected"), plain(verdict.Rule), plain(verdict.Message))
	}
	if err == nil && !verdict.OK {
		return exitError(exitRefused)
	}
	return err
}

// validateLines answers each line before it waits for the next, so that a program can keep it running.
func validateLines(cmd *cobra.Command, v *validator.Validator, language string, input io.Reader) error {
	out := bufio.NewWriter(cmd.OutOrStdout())
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	lines := bufio.NewScanner(flushingReader{input, out})
	const longestLine = 8 * validator.MaxSize // JSON can spend six bytes on one
	lines.Buffer(make([]byte, 64<<10), longestLine)

	status, number := 0, 1
	for ; lines.Scan(); number++ {
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		verdict, err := validateLine(v, language, lines.Bytes())
		if err != nil {
			// The answers stay in step with the questions.
			verdict, status = validator.Verdict{Rule: "input", Message: fmt.Sprintf("input line %d: %v", number, err)}, exitUnable
			cmd.PrintErrln("autonomic:", plain(verdict.Message))
		} else if !verdict.OK {
			status = max(status, exitRefused)
		}
		if err := encoder.Encode(verdict); err != nil {
			return err
		}
	}
	if err := out.Flush(); err != nil {
		return err
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("input line %d is longer than %d MiB; give one command a line", number, longestLine>>20)
	}
	return cmp.Or[error](lines.Err(), exitError(status))
}

func validateLine(v *validator.Validator, language string, line []byte) (validator.Verdict, error) {
	var request struct {
		Command  *string
		Language string
	}
	const shape = `write {"command": "..."} on one line`
	if err := json.Unmarshal(line, &request); err != nil {
		return validator.Verdict{}, fmt.Errorf("%w; %s", err, shape)
	}
	if request.Command == nil {
		return validator.Verdict{}, errors.New("there is no command; " + shape)
	}
	language, err := validator.Language(cmp.Or(request.Language, language))
	if err != nil {
		return validator.Verdict{}, err
	}
	return v.Check(language, *request.Command), nil
}

// flushingReader sends what has been written so far before it waits for input.
type flushingReader struct {
	in  io.Reader
	out *bufio.Writer
}

func (r flushingReader) Read(p []byte) (int, error) {
	if err := r.out.Flush(); err != nil {
		return 0, err
	}
	return r.in.Read(p)
}
