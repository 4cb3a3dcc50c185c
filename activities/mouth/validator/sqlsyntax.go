package validator

import "strings"

// SQL has too many dialects for one grammar, so only what is wrong in all of
// them is a syntax error: an unknown kind of statement, unbalanced brackets, a
// clause that is missing or empty, a run of bare names.

const (
	statementWords = "SELECT INSERT UPDATE DELETE MERGE REPLACE UPSERT WITH VALUES TABLE FROM CREATE ALTER DROP TRUNCATE RENAME COMMENT GRANT REVOKE " +
		"BEGIN START COMMIT END ROLLBACK ABORT SAVEPOINT RELEASE SET RESET SHOW USE DESCRIBE DESC EXPLAIN ANALYZE ANALYSE VACUUM REINDEX CLUSTER " +
		"REFRESH CHECKPOINT PRAGMA ATTACH DETACH COPY LOAD INSTALL IMPORT EXPORT CALL DO EXEC EXECUTE PREPARE DEALLOCATE DECLARE FETCH MOVE OPEN CLOSE " +
		"LOCK UNLOCK LISTEN UNLISTEN NOTIFY DISCARD REASSIGN SECURITY FLUSH OPTIMIZE REPAIR CHECK CHECKSUM KILL SHUTDOWN SOURCE SYSTEM STATUS " +
		"IF ELSE ELSEIF WHILE RETURN LEAVE SIGNAL UNTIL PRINT GO BACKUP RESTORE SUMMARIZE PIVOT ("
	// needOperand cannot end a statement or stand before a clause.
	needOperand = "FROM WHERE AND OR BY JOIN INTO HAVING SET LIMIT = , + ."
	endsOperand = "FROM WHERE AND OR HAVING , )"
	// selectWords may stand between the names of a select list.
	selectWords = "AS DISTINCT DISTINCTROW ALL ON TOP PERCENT CASE WHEN THEN ELSE END AND OR NOT IS NULL IN LIKE ILIKE SIMILAR TO BETWEEN ESCAPE REGEXP RLIKE GLOB " +
		"COLLATE AT TIME ZONE WITH WITHOUT INTERVAL OVER FILTER WITHIN GROUP NULLS DIV MOD XOR PRECISION VARYING FOR BINARY EXISTS UNION EXCEPT INTERSECT " +
		"YEAR MONTH WEEK DAY HOUR MINUTE SECOND SQL_NO_CACHE SQL_CALC_FOUND_ROWS"
)

func startsStatement(word string) bool { return oneOf(word, statementWords) }

func checkSQLSyntax(statement []token) *sqlError {
	first := statement[0]
	if first.kind == sqlClient {
		return nil
	}
	if !first.is(statementWords) && !strings.Contains(first.text, strings.ToUpper(hole)) {
		return &sqlError{first.at, "no statement starts with " + quote(first.text)}
	}
	if len(statement) == 1 && first.is("SELECT INSERT UPDATE DELETE WITH CREATE ALTER DROP GRANT") ||
		len(statement) == 2 && first.is("CREATE ALTER DROP") {
		return &sqlError{first.at, first.text + " is not finished"}
	}
	for _, pair := range [...][2]string{{"UPDATE", "SET STATISTICS"}, {"INSERT", "VALUES VALUE SELECT SET TABLE FROM EXEC"}} {
		if first.is(pair[0]) && indexOf(statement, pair[1]) < 0 {
			return &sqlError{first.at, first.text + " has no " + strings.Fields(pair[1])[0]}
		}
	}
	if err := checkNeighbours(statement); err != nil || !first.is("SELECT") {
		return err
	}
	return checkSelectList(statement)
}

func checkNeighbours(statement []token) *sqlError {
	var open []token
	namesOperators := indexOf(statement, "OPERATOR EXCLUDE") >= 0
	for i, t := range statement {
		next := tokenAt(statement, i+1)
		switch {
		case t.is("("):
			open = append(open, t)
		case t.is(")") && len(open) == 0:
			return &sqlError{t.at, "a bracket closes that was never opened"}
		case t.is(")"):
			open = open[:len(open)-1]
		case namesOperators, tokenAt(statement, i-1).is(". AS"), t.is(".") && isNumber(tokenAt(statement, i-1)), t.is("+") && next.is(")"):
		case t.is(needOperand) && (i == len(statement)-1 || next.is(endsOperand) && !t.is(". SET")), t.is("SELECT") && next.is("FROM WHERE") && len(open) == 0:
			return &sqlError{t.at, "something is missing after " + quote(t.text)}
		case i == 1 && (t.is("INTO") && next.is("VALUES") || t.is("TABLE") && next.is("(")):
			return &sqlError{next.at, "the table's name is missing"}
		case t.is("ORDER GROUP") && i == len(statement)-1:
			return &sqlError{t.at, "BY is missing"}
		}
	}
	if len(open) > 0 {
		return &sqlError{open[0].at, "a bracket is never closed"}
	}
	return nil
}

// checkSelectList finds a misspelt or missing FROM, and prose that starts with "select".
func checkSelectList(statement []token) *sqlError {
	names := 0
	for i := 1; i < len(statement) && !statement[i].is("FROM INTO WHERE SELECT ORDER LIMIT GO"); i++ {
		t := statement[i]
		switch {
		case t.is("*") && statement[i-1].is("SELECT ,") && !tokenAt(statement, i+1).is("EXCLUDE REPLACE RENAME"):
			names = 2
		case t.kind != sqlWord || t.is(selectWords) || isNumber(t):
			names = 0
		default:
			if names++; names > 2 {
				return &sqlError{t.at, "a comma or FROM is missing near " + quote(t.text)}
			}
		}
	}
	return nil
}

func isNumber(t token) bool { return t.kind == sqlWord && t.text[0] >= '0' && t.text[0] <= '9' }
