package validator

import (
	"strings"
)

type tokenKind int

const (
	sqlWord   tokenKind = iota // a keyword, a bare name or a number, in upper case
	sqlName                    // a quoted name
	sqlString                  // with its quotes removed
	sqlSymbol
	sqlClient // a line for the client program, such as \copy or .schema
)

type token struct {
	kind tokenKind
	text string
	at   int
}

// is reports whether the token is one of some keywords or symbols.
func (t token) is(words string) bool {
	return (t.kind == sqlWord || t.kind == sqlSymbol) && oneOf(t.text, words)
}

// sqlError is a syntax error at an offset.
type sqlError struct {
	at    int
	cause string
}

// sqlScanner splits SQL into statements of tokens. Databases disagree on where
// strings and comments end, which is a way to hide a statement, so it can read
// as the standard does or as MySQL does.
type sqlScanner struct {
	code      string
	mysql     bool
	at        int
	delimiter string
	current   []token
	done      [][]token
}

func scanSQL(code string, mysql bool) ([][]token, *sqlError) {
	s := &sqlScanner{code: code, mysql: mysql, delimiter: ";"}
	for s.at < len(code) {
		start := s.at
		if unclosed := s.next(code[start:]); unclosed != "" {
			s.endStatement()
			return s.done, &sqlError{start, unclosed + " is never closed"}
		}
	}
	s.endStatement()
	return s.done, nil
}

// next consumes one token or comment. It returns the name of what is left open, if anything.
func (s *sqlScanner) next(rest string) (unclosed string) {
	first := rest[0]
	switch {
	case first <= ' ':
		s.at++
	case strings.HasPrefix(rest, s.delimiter):
		s.at += len(s.delimiter)
		s.endStatement()
	case strings.HasPrefix(rest, "--") && (!s.mysql || len(rest) == 2 || rest[2] <= ' '), s.mysql && first == '#':
		s.at += len(s.line(rest))
	case s.mysql && (strings.HasPrefix(rest, "/*!") || strings.HasPrefix(rest, "*/")):
		// MySQL runs what is inside /*!50000 ... */.
		s.at += len(rest) - len(strings.TrimLeft(rest[2:], "!0123456789"))
	case strings.HasPrefix(rest, "/*"):
		return s.comment(rest)
	case first == '\\', len(s.current) == 0 && first == '.':
		s.endStatement()
		s.emit(sqlClient, s.line(rest), len(s.line(rest)))
		s.endStatement()
	case first == '\'', first == '"', first == '`':
		return s.quoted(rest)
	case first == '$' && dollarTag(rest) != "":
		tag := dollarTag(rest)
		body, _, closed := strings.Cut(rest[len(tag):], tag)
		if !closed {
			return "a dollar quote"
		}
		s.emit(sqlString, body, len(body)+2*len(tag))
	case isWordRune(rune(first)):
		s.word(rest)
	default:
		s.emit(sqlSymbol, rest[:1], 1)
	}
	return ""
}

func (s *sqlScanner) line(rest string) string {
	ends := "\r\n"
	if s.mysql {
		ends = "\n"
	}
	if end := strings.IndexAny(rest, ends); end >= 0 {
		return rest[:end]
	}
	return rest
}

func (s *sqlScanner) word(rest string) {
	end := 1
	for end < len(rest) && (isWordRune(rune(rest[end])) || rest[end] == '$' && s.delimiter == ";") {
		end++
	}
	word := strings.ToUpper(rest[:end])
	if len(s.current) == 0 && word == "DELIMITER" {
		if fields := strings.Fields(s.line(rest)); len(fields) == 2 && len(fields[1]) < 8 {
			s.delimiter = fields[1]
			s.at += len(s.line(rest))
			return
		}
	}
	s.emit(sqlWord, word, end)
}

func (s *sqlScanner) comment(rest string) (unclosed string) {
	for i, depth := 2, 1; i < len(rest)-1; i++ {
		switch pair := rest[i : i+2]; {
		case pair == "/*" && !s.mysql:
			i, depth = i+1, depth+1
		case pair == "*/":
			if i, depth = i+1, depth-1; depth == 0 {
				s.at += i + 1
				return ""
			}
		}
	}
	return "a comment"
}

func (s *sqlScanner) quoted(rest string) (unclosed string) {
	mark, kind := rest[:1], sqlName
	if mark == "'" {
		kind = sqlString
	}
	previous := tokenAt(s.current, len(s.current)-1)
	escapes := s.mysql && mark != "`" || previous.is("E") && previous.at == s.at-1
	for i := 1; i < len(rest); i++ {
		switch {
		case rest[i] == '\\' && escapes, strings.HasPrefix(rest[i:], mark+mark):
			i++
		case rest[i] == mark[0]:
			s.emit(kind, strings.ReplaceAll(rest[1:i], mark+mark, mark), i+1)
			return ""
		}
	}
	return "a quote"
}

func (s *sqlScanner) emit(kind tokenKind, text string, length int) {
	s.current = append(s.current, token{kind, text, s.at})
	s.at += length
}

func (s *sqlScanner) endStatement() {
	if len(s.current) == 0 {
		return
	}
	statement := s.current
	s.done, s.current = append(s.done, statement), nil
	if statement[0].is("COPY") && indexOf(statement, "STDIN") > 0 && !s.mysql {
		// The rows that follow are data, up to a line of \.
		if end := strings.Index(s.code[s.at:], "\n\\."); end >= 0 {
			s.at += end + len("\n\\.")
		} else {
			s.at = len(s.code)
		}
	}
}

// dollarTag returns the $tag$ that s starts with, if any.
func dollarTag(s string) string {
	end := 1
	for end < len(s) && isWordRune(rune(s[end])) {
		end++
	}
	if end == len(s) || s[end] != '$' || s[1] >= '0' && s[1] <= '9' {
		return ""
	}
	return s[:end+1]
}

func tokenAt(tokens []token, i int) token {
	if i < 0 || i >= len(tokens) {
		return token{kind: sqlSymbol}
	}
	return tokens[i]
}

func indexOf(tokens []token, words string) int {
	for i, t := range tokens {
		if t.is(words) {
			return i
		}
	}
	return -1
}
