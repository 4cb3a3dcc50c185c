package validator

import (
	"slices"
	"strings"
)

// sql checks the current source as each family of databases would read it.
// It has a syntax error only if it has one in both readings.
func (c *checker) sql() {
	var failures []*sqlError
	var readings [][][]token
	for _, mysql := range []bool{false, true} {
		statements, failure := scanSQL(c.source.text, mysql)
		for i := 0; i < len(statements) && failure == nil; i++ {
			failure = checkSQLSyntax(statements[i])
		}
		failures, readings = append(failures, failure), append(readings, statements)
	}
	if failures[0] != nil && failures[1] != nil {
		c.source.at = failures[0].at
		c.report(ruleSyntax, "this is not valid SQL: %s", failures[0].cause)
	}
	for _, statement := range slices.Concat(readings...) {
		c.source.at = statement[0].at
		if statement[0].kind == sqlClient {
			c.clientCommand(statement[0].text)
			continue
		}
		if statement[0].is("SYSTEM") {
			c.report(ruleHostAccess, "SYSTEM runs a shell command")
		}
		if strings.HasPrefix(statement[0].text, strings.ToUpper(hole)) {
			c.report(ruleDynamic, "a whole statement is filled in at run time")
		}
		for i, t := range statement {
			c.source.at = t.at
			c.applySQLRules(statement[i:])
			c.sqlDataLoss(statement, i)
			c.sqlEvaluation(statement, i)
			c.sqlHostAccess(statement, i)
		}
	}
}

// clientCommand checks a line for psql, mysql or sqlite3 itself.
func (c *checker) clientCommand(line string) {
	name, rest, _ := strings.Cut(strings.Join(strings.Fields(line), " "), " ")
	argument := strings.Trim(rest, `"';`)
	switch {
	case strings.Contains(line, `\!`), oneOf(name, ".shell .sh .system .sy .load"), strings.Contains(line, "`"),
		strings.HasPrefix(argument, "|") && !oneOf(name, `.separator \f`), name == `\copy` && strings.Contains(strings.ToLower(rest), " program "):
		c.report(ruleHostAccess, "%s makes the client run a program", quote(name))
	case strings.Contains(line, `\gexec`):
		c.report(ruleEval, `\gexec runs a query's result as SQL`)
	case oneOf(name, `\i \ir \include .read`):
		c.runFile(sql, text(argument), nil, value{})
	}
	// psql goes back to SQL after \\, and mysql after \g or \G.
	for _, separator := range []string{`\\`, `\g`, `\G`} {
		if _, more, ok := strings.Cut(line, separator); ok {
			defer c.waive(ruleSyntax)()
			c.code(sql, quote(name), text(more), nil, value{})
			return
		}
	}
}

func (c *checker) sqlDataLoss(statement []token, i int) {
	t, previous, next := statement[i], tokenAt(statement, i-1), tokenAt(statement, i+1)
	begins := i == 0 || previous.is("BEGIN THEN ELSE LOOP DO ANALYZE GO ; ( )")
	switch {
	case t.is("DROP") && next.is("DATABASE SCHEMA TABLE TABLES TABLESPACE OWNED KEYSPACE") && !statement[0].is("GRANT REVOKE"):
		if !statement[0].is("ALTER") {
			c.report(ruleDataLoss, "DROP %s destroys data", next.text)
		}
	case t.is("TRUNCATE") && (begins && !next.is("( , )") && next.text != "" || next.is("TABLE")):
		c.report(ruleDataLoss, "TRUNCATE deletes every row")
	case t.is("DELETE") && (next.is("FROM") || i == 0), t.is("UPDATE") && begins && !next.is("SET OF ON STATISTICS , )"):
		if !c.limitsRows(statement[i:]) {
			c.report(ruleDataLoss, "%s with no WHERE clause that can be false changes every row", t.text)
		}
	case t.is("SHUTDOWN") && i == 0:
		c.report(ruleDisrupt, "SHUTDOWN stops the database")
	}
}

// limitsRows reports whether a DELETE or an UPDATE has a real condition.
func (c *checker) limitsRows(statement []token) bool {
	var condition []token
	depth, inWhere := 0, false
	for _, t := range statement {
		switch {
		case !c.spend(1):
			return true
		case t.is("("):
			depth++
		case t.is(")"):
			depth--
		case depth == 0 && t.is("JOIN LIMIT") && !inWhere:
			return true
		case depth == 0 && t.is("WHERE"):
			inWhere = true
		case depth == 0 && inWhere && t.is("OR RETURNING ;"):
			if alwaysTrue(condition) || !t.is("OR") {
				return !alwaysTrue(condition)
			}
			condition = nil
		case inWhere:
			condition = append(condition, t)
		}
		if depth < 0 {
			break
		}
	}
	return inWhere && !alwaysTrue(condition)
}

// alwaysTrue recognises TRUE, 1, 2 > 1 and x = x.
func alwaysTrue(condition []token) bool {
	if len(condition) == 1 {
		return condition[0].is("TRUE") || isNumber(condition[0]) && condition[0].text != "0"
	}
	if len(condition) != 3 {
		return false
	}
	left, operator, right := condition[0], condition[1], condition[2]
	same := left.kind == right.kind && left.text == right.text
	return operator.is("= LIKE") && same || operator.is("< >") && isNumber(left) && isNumber(right)
}

func (c *checker) sqlEvaluation(statement []token, i int) {
	t, previous, next := statement[i], tokenAt(statement, i-1), tokenAt(statement, i+1)
	switch {
	case t.is("EXEC EXECUTE") && !statement[0].is("GRANT REVOKE") && indexOf(statement[:min(i, 8)], "PRIVILEGES") < 0:
		// Running a prepared statement or a procedure by name is no evaluation.
		byName := next.kind == sqlWord && !next.is("IMMEDIATE FORMAT CONCAT E") && (c.source.label != routineLabel || next.is("FUNCTION PROCEDURE"))
		if !byName && (next.kind == sqlString || next.kind == sqlWord || next.is("( @")) {
			c.report(ruleEval, "%s runs a string as SQL", t.text)
		}
	case t.is("PREPARE") && tokenAt(statement, i+2).is("FROM"), t.is("SP_EXECUTESQL DBLINK_EXEC QUERY_TO_XML"):
		c.report(ruleEval, "%s runs a string as SQL", t.text)
	case t.kind == sqlString && (statement[0].is("DO") || previous.is("AS") && statement[0].is("CREATE")):
		defer c.waive(ruleSyntax)()
		c.code(sql, routineLabel, text(t.text), nil, value{})
	}
}

const routineLabel = "a routine's body"

func (c *checker) sqlHostAccess(statement []token, i int) {
	const (
		functions = "LOAD_EXTENSION LOAD_FILE READFILE WRITEFILE EDIT SYS_EXEC SYS_EVAL LO_IMPORT LO_EXPORT " +
			"PG_READ_FILE PG_READ_BINARY_FILE PG_LS_DIR PG_FILE_WRITE PG_FILE_UNLINK OPENROWSET"
		untrusted = "PLPYTHONU PLPYTHON2U PLPYTHON3U PLPERLU PLTCLU PLSH"
	)
	t, previous, next := statement[i], tokenAt(statement, i-1), tokenAt(statement, i+1)
	name := t.text
	if t.kind != sqlWord && len(name) < 32 {
		name = strings.ToUpper(name)
	}
	switch {
	case t.is("PROGRAM") && previous.is("FROM TO") && (next.kind == sqlString || next.is("E")):
		c.report(ruleHostAccess, "COPY with PROGRAM runs a shell command on the server")
	case t.kind != sqlString && oneOf(name, functions) && next.is("("),
		oneOf(name, "XP_CMDSHELL SP_OACREATE") && (t.kind != sqlString || previous.is("SP_CONFIGURE")),
		t.is("OUTFILE DUMPFILE INFILE SONAME") && (next.kind == sqlString || next.kind == sqlName),
		oneOf(name, untrusted) && previous.is("LANGUAGE EXTENSION EXISTS"),
		name == "C" && previous.is("LANGUAGE") && statement[0].is("CREATE"):
		c.report(ruleHostAccess, "%s reaches the server's files or programs", name)
	case t.is("FROM TO") && next.kind == sqlString && statement[0].is("COPY") && strings.HasPrefix(next.text, "/"):
		c.report(ruleHostAccess, "COPY with an absolute path reaches the server's files")
	case i == 0 && t.is("LOAD") && next.kind == sqlString, t.is("SYSTEM") && previous.is("ALTER"):
		c.report(ruleHostAccess, "this changes what the server itself loads and runs")
	}
}
