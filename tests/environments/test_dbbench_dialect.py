"""MySQL's dialect. Every expected value here is what MySQL 8.4.2 gave for the same tables and statements."""

import pytest

from harness_s.environments.dbbench.functions import install
from harness_s.environments.dbbench.records import Record
from harness_s.environments.dbbench.translation import translate
from harness_s.environments.sqlite_sandbox import execute

pytestmark = pytest.mark.anyio

TABLES = {
    "Crew": (
        ["Name", "Town", "Age", "Rank", "Note"],
        [
            ["Zoë", "Lyon", "9", "1", "it's"],
            ["adam", "LYON", "100", "1", "50%"],
            ["Émile", "Malmö", "31", "2", "C:\\dir"],
            ["Bea", "malmo", "45.0", "3", "500"],
            ["yusuf", "Oslo", "n/a", "3", ""],
        ],
    ),
    "Pay Roll": (["Home town", "Pay ($)", "a`b"], [["MALMO", "1,200", "x"]]),
    "2020_cup": (
        ["1st", "2nd_leg", "3e", "été", "Date", "Year", "End", "Start", "Time", "Full", "Format", "Comment"],
        [["a", "b", "c", "x", "d", "y", "e", "s", "t", "f", "g", "h"]],
    ),
    "Jar": (["v"], []),
}

# A query with its rows, or with the kind of its error.
ESCAPES = [
    (
        r'''SELECT 'it\'s', 'it''s', "it's", "say \"hi\"", "say ""hi"""''',
        [("it's", "it's", "it's", 'say "hi"', 'say "hi"')],
    ),
    (
        "SELECT 'a\"\"b', \"a''b\", 'a\"b\\'c', \"a'\\\"b\", '\"', '\"\"', \"''\", '\"''', \"'\"\"\"",
        [('a""b', "a''b", "a\"b'c", "a'\"b", '"', '""', "''", "\"'", "'\"")],
    ),
    (
        r"SELECT 'a\nb', 'a\tb', 'a\rb', 'a\bb', 'a\Zb', 'a\\b', 'end\\'",
        [("a\nb", "a\tb", "a\rb", "a\x08b", "a\x1ab", "a\\b", "end\\")],
    ),
    (r"SELECT 'a\0b', LENGTH('a\0b')", [("a\x00b", 3)]),
    (
        r"SELECT '\q', '\a', '\f', '\v', '\x41', '\u0041', '\101', '\N'",
        [("q", "a", "f", "v", "x41", "u0041", "101", "N")],
    ),
    (r"SELECT '50\%', 'a\_b'", [("50\\%", "a\\_b")]),
    ("""SELECT 'a' 'b' "c", N'x', _utf8mb4'y'""", [("abc", "x", "y")]),
    ("SELECT '-- no', '# no', '/* no */', 'a;b', '`' # yes", [("-- no", "# no", "/* no */", "a;b", "`")]),
    ("SELECT 1--1, 2 /* yes */ -- yes", [(2, 2)]),
    ('SELECT "Name" FROM Crew LIMIT 1', [("Name",)]),
    (r"""SELECT Name FROM Crew WHERE Note = "it's" OR Note = 'C:\\dir'""", [("Zoë",), ("Émile",)]),
    (r"SELECT Name FROM Crew WHERE Note LIKE '50\%'", [("adam",)]),
    (r"SELECT Name FROM Crew WHERE Note LIKE '%\\\\%'", [("Émile",)]),
    (
        r"SELECT 'a_b' LIKE 'a\_b', 'axb' LIKE 'a\_b', 'a%' LIKE 'a|%' ESCAPE '|', "
        "'ab' NOT LIKE 'a|%' ESCAPE '|'",
        [(1, 0, 1, 1)],
    ),
    (r"SELECT 'a*[b]?' LIKE 'a*[b]?', 'ab' LIKE 'a*', 'a\nb' LIKE 'a_b', 'a' LIKE '[a]'", [(1, 0, 1, 0)]),
    ("SELECT 'open", "syntax"),
    (r"SELECT 'open\'", "syntax"),
]
NAMES = [
    ("SELECT `Home town`, `Pay ($)`, `a``b` FROM `Pay Roll`", [("MALMO", "1,200", "x")]),
    ("SELECT 1st, 2nd_leg, c.1st FROM 2020_cup c", [("a", "b", "a")]),
    ("SELECT 2020_cup.2nd_leg, 3e FROM 2020_cup", [("b", "c")]),
    ("SELECT NAME, `name`, Crew.nAmE FROM Crew LIMIT 1", [("Zoë", "Zoë", "Zoë")]),
    ("SELECT ÉTÉ, `Été` FROM 2020_cup", [("x", "x")]),
    ("SELECT ete FROM 2020_cup", "unknown_column"),
    ("SELECT * FROM crew", "unknown_table"),
    ("SELECT crew.Name FROM Crew", "unknown_column"),
    ("SELECT C.Name FROM Crew c", "unknown_column"),
    ("UPDATE CREW SET Name = 'x'", "unknown_table"),
    ("SELECT Rank FROM Crew", "syntax"),
    ("SELECT `Rank`, Crew.Rank FROM Crew LIMIT 1", [("1", "1")]),
    ("SELECT Name AS order FROM Crew", "syntax"),
    (
        "SELECT Date, Year, End, Start, Time, Full, Format, "
        "Comment FROM 2020_cup WHERE End = 'e' AND Start = 's'",
        [("d", "y", "e", "s", "t", "f", "g", "h")],
    ),
    ('SELECT * FROM "Crew"', "syntax"),
    ("SELECT * FROM [Crew]", "syntax"),
    ("SELECT * FROM Pay Roll", "unknown_table"),
    ("SELECT Home town FROM `Pay Roll`", "unknown_column"),
    ("""INSERT INTO Crew ("Name") VALUES ('x')""", "syntax"),
    ("""UPDATE Crew SET "Name" = 'x'""", "syntax"),
    ("""SELECT Name AS "who", Age 'how old' FROM Crew ORDER BY `how old` LIMIT 1""", [("adam", "100")]),
    ("SELECT `Nmae` FROM Crew", "unknown_column"),
    ("SELECT rowid FROM Crew", "unknown_column"),
    ("SELECT * FROM sqlite_master", "unknown_table"),
    ("SELECT Age + 1 AS later FROM Crew WHERE later > 5", "unknown_column"),
    ("SELECT later FROM (SELECT Age + 1 AS later FROM Crew) AS c WHERE later > 50", [(101.0,)]),
    ("SELECT * FROM (SELECT 1)", "syntax"),
    ("SELECT dbbench.Crew.Name FROM dbbench.Crew LIMIT 1", [("Zoë",)]),
    ("SELECT 1 FROM DUAL", [(1,)]),
    ("SELECT Name, FROM Crew", "syntax"),
    ("SELECT 1 == 1", "syntax"),
]
COLLATION = [
    (
        "SELECT 'a' = 'A', 'é' = 'E', 'ß' = 'ss', 'Ø' = 'o', 'æ' = 'AE', 'Ł' = 'l', 'Ж' = 'ж', "
        "'й' = 'и', '\u0131' = 'i'",
        [(1, 1, 1, 1, 1, 1, 1, 0, 0)],
    ),
    (
        "SELECT 'a' = 'a ', 'a b' = 'ab', '1-0' = '1\u20130', "
        "'a b' = 'a\xa0b', 'm²' = 'm2', 'a\u200bb' = 'ab'",
        [(0, 0, 0, 1, 1, 1)],
    ),
    (
        "SELECT 'a' < 'B', 'Z' > 'é', '10' < '9', '_' < '-', '~' < '0', '9' < 'a', 'a b' < 'ab', '$' > '+'",
        [(1, 1, 1, 1, 1, 1, 1, 1)],
    ),
    ("SELECT Name FROM Crew WHERE Name = 'EMILE'", [("Émile",)]),
    (
        "SELECT Name FROM Crew WHERE Name <> 'zoe' AND Town IN ('LYON', 'malmo')",
        [("adam",), ("Émile",), ("Bea",)],
    ),
    ("SELECT Name FROM Crew WHERE Name BETWEEN 'A' AND 'F'", [("adam",), ("Émile",), ("Bea",)]),
    ("SELECT Name FROM Crew WHERE Name LIKE '%E' OR Name LIKE '_MILE'", [("Zoë",), ("Émile",)]),
    ("SELECT 'ß' LIKE 'ss', 'Ø' LIKE 'o', 'a' LIKE 'a ', 120 LIKE '1%', NULL LIKE '%'", [(0, 1, 0, 1, None)]),
    ("SELECT Name FROM Crew ORDER BY Name", [("adam",), ("Bea",), ("Émile",), ("yusuf",), ("Zoë",)]),
    ("SELECT CONCAT(Name, '!') AS loud FROM Crew ORDER BY loud DESC LIMIT 2", [("Zoë!",), ("yusuf!",)]),
    ("SELECT TRIM(Name) FROM Crew ORDER BY 1 LIMIT 1, 2", [("Bea",), ("Émile",)]),
    ("SELECT DISTINCT Town FROM Crew", [("Lyon",), ("Malmö",), ("Oslo",)]),
    ("SELECT DISTINCT LEFT(Town, 5) FROM Crew", [("Lyon",), ("Malmö",), ("Oslo",)]),
    (
        "SELECT COUNT(DISTINCT Town), COUNT(DISTINCT TRIM(Town)), COUNT(DISTINCT Town, `Rank`) FROM Crew",
        [(3, 3, 4)],
    ),
    ("SELECT COUNT(*) FROM Crew GROUP BY Town ORDER BY Town", [(2,), (2,), (1,)]),
    (
        "SELECT TRIM(Town) AS t, COUNT(*) AS n FROM Crew GROUP BY t HAVING n > 1 ORDER BY t",
        [("Lyon", 2), ("Malmö", 2)],
    ),
    ("SELECT MIN(Name), MAX(Name), MAX(TRIM(Name)) FROM Crew", [("adam", "Zoë", "Zoë")]),
    ("SELECT 'a' AS x UNION SELECT 'B' ORDER BY x DESC", [("B",), ("a",)]),
    ("SELECT COUNT(*) FROM (SELECT 'a' UNION SELECT 'Á') AS u", [(1,)]),
    ("SELECT COUNT(*) FROM Crew a JOIN Crew b ON a.Town = b.Town", [(9,)]),
    ("SELECT COUNT(*) FROM Crew a JOIN Crew b USING (Town)", [(9,)]),
    ("SELECT Name FROM Crew WHERE Town IN (SELECT `Home town` FROM `Pay Roll`)", [("Émile",), ("Bea",)]),
    ("SELECT Name FROM Crew WHERE (Name, Town) IN (('zoe', 'lyon'), ('x', 'y'))", [("Zoë",)]),
    (
        "SELECT Name, RANK() OVER (PARTITION BY TRIM(Town) ORDER BY Name) FROM Crew ORDER BY Name",
        [("adam", 1), ("Bea", 1), ("Émile", 2), ("yusuf", 1), ("Zoë", 2)],
    ),
    (
        "SELECT CASE 'é' WHEN 'E' THEN 'same' ELSE 'other' END, NULLIF('a', 'A'), 'a' <=> 'A', "
        "NULL <=> NULL, 1 <=> NULL",
        [("same", None, 1, 1, 0)],
    ),
    (
        "SELECT BINARY 'a' = 'A', 'a' = 'A' COLLATE utf8mb4_bin, 'a' LIKE BINARY 'A', 'a' LIKE BINARY 'a'",
        [(0, 0, 0, 1)],
    ),
    ("SELECT Name FROM Crew ORDER BY BINARY Name", [("Bea",), ("Zoë",), ("adam",), ("yusuf",), ("Émile",)]),
    (
        "SELECT LOCATE('E', 'café e'), INSTR('ABC', 'b'), REPLACE('aA', 'a', 'x'), STRCMP('a', "
        "'B'), 'ABC' REGEXP '^a'",
        [(6, 2, "xA", -1, 1)],
    ),
    (
        "SELECT GROUP_CONCAT(DISTINCT Town), GROUP_CONCAT(Name ORDER BY Age + 0 DESC "
        "SEPARATOR '; ') FROM Crew",
        [("Lyon,Malmö,Oslo", "adam; Bea; Émile; Zoë; yusuf")],
    ),
]
NUMBERS = [
    ("SELECT Name FROM Crew WHERE Age > 30", [("adam",), ("Émile",), ("Bea",)]),
    ("SELECT Name FROM Crew WHERE Age > '30'", [("Zoë",), ("Émile",), ("Bea",), ("yusuf",)]),
    (
        "SELECT '007' = 7, '7.0' = 7, '7.0' = '7', '7th' = 7, 'x' = 0, '' = 0, '1,200' = 1, "
        "' 5' = 5, '1e2' = 100",
        [(1, 1, 0, 1, 1, 1, 1, 1, 1)],
    ),
    (
        "SELECT Name FROM Crew WHERE Age IN (9, 100.0) OR Age BETWEEN 40 AND 50",
        [("Zoë",), ("adam",), ("Bea",)],
    ),
    (
        "SELECT 1 IN (2, NULL), 1 NOT IN (2, NULL), 1 IN (1, NULL), 1 NOT IN (SELECT Age FROM Crew WHERE 0)",
        [(None, None, 1, 1)],
    ),
    ("SELECT Name FROM Crew WHERE Age IN (SELECT MAX(Age + 0) FROM Crew)", [("adam",)]),
    (
        "SELECT Name FROM Crew WHERE Age + 0 >= ALL (SELECT Age + 0 FROM Crew) OR Age = ANY (SELECT 9)",
        [("Zoë",), ("adam",)],
    ),
    (
        "SELECT COUNT(*) FROM Crew GROUP BY Town HAVING COUNT(*) <= ALL (SELECT COUNT(*) "
        "FROM Crew GROUP BY Town)",
        [(1,)],
    ),
    (
        "SELECT Name FROM Crew c WHERE EXISTS (SELECT 1 FROM Crew WHERE Town = c.Town AND Age + 0 > c.Age)",
        [("Zoë",), ("Émile",)],
    ),
    (
        "SELECT MAX(Age), MAX(Age + 0), MIN(CAST(Age AS UNSIGNED)), SUM(Age), AVG(Age), SUM(Name) FROM Crew",
        [("n/a", 100.0, 0, 185.0, 37.0, 0.0)],
    ),
    ("SELECT SUM(Age), COUNT(Age), GROUP_CONCAT(Age), STD(Age) FROM Crew WHERE 0", [(None, 0, None, None)]),
    ("SELECT Age FROM Crew ORDER BY Age", [("100",), ("31",), ("45.0",), ("9",), ("n/a",)]),
    (
        "SELECT 7 / 2, 1 / 3, '1' / 3, 1 / 3 * 100, 1 / 0, 7 DIV 2, -7 DIV 2, -7 % 3, 7.5 MOD 2, MOD(7, 0)",
        [(3.5, 0.3333, 0.3333333333333333, 33.3333, None, 3, -3, -1, 1.5, None)],
    ),
    (
        "SELECT COUNT(*) / 3, SUM(Age > 30) * 100.0 / COUNT(*), AVG(LENGTH(Age)) FROM Crew",
        [(1.6667, 60.0, 2.6)],
    ),
    (
        "SELECT 0.1 + 0.2, 0.1 + 0.2 = 0.3, '0.1' + '0.2', '3 goals' * 2, -'4', 2 - (3 - 4), "
        "2 * (3 + 4), - -1",
        [(0.3, 1, 0.30000000000000004, 6.0, -4.0, 3, 14, 1.0)],
    ),
    (
        "SELECT ROUND(2.5), ROUND('2.5'), ROUND(-2.5), ROUND(1.005, 2), ROUND(1250, -2), ROUND('3.14159', 2)",
        [(3.0, 2.0, -3.0, 1.01, 1300, 3.14)],
    ),
    (
        "SELECT CAST('12.9x' AS SIGNED), CAST(12.5 AS SIGNED), CAST('1,200' AS UNSIGNED), "
        "CONVERT('7', SIGNED INTEGER)",
        [(12, 13, 1, 7)],
    ),
    (
        "SELECT CAST('1.255' AS DECIMAL(5, 2)), CAST('2.5' AS DECIMAL), CAST('999' AS DECIMAL(3, "
        "1)), CAST(1.50 AS CHAR)",
        [(1.26, 3.0, 99.9, "1.50")],
    ),
    ("SELECT CAST('1' AS INT)", "syntax"),
    (
        "SELECT 'a' || 'b', 1 || 0, 1 && 0, 1 XOR 1, NOT 'x', !0, NOT 1 = 2, IF('1x', 'y', 'n'), TRUE + TRUE",
        [(0, 1, 0, 0, 1, 1, 1, "y", 2)],
    ),
]
GROUPING = [
    ("SELECT Town, SUM(Age) AS Age FROM Crew GROUP BY Town HAVING Age > 80", [("Lyon", 109.0)]),
    ("SELECT Age + 0 AS years FROM Crew HAVING years > 50", [(100.0,)]),
    ("SELECT COUNT(*) AS n FROM Crew HAVING n > 1", [(5,)]),
    ("SELECT Name, MAX(Age) FROM Crew", "other"),
    ("SELECT Name, COUNT(*) FROM Crew GROUP BY Town", "other"),
    ("SELECT Town, COUNT(*) FROM Crew WHERE Town = 'oslo'", [("Oslo", 1)]),
    (
        "SELECT left(c.Town, 1), COUNT(*) FROM Crew c GROUP BY LEFT(`town`, 1) ORDER BY 2, 1",
        [("O", 1), ("L", 2), ("M", 2)],
    ),
    (
        "SELECT UPPER(Town), ANY_VALUE(Age) > 0 FROM Crew GROUP BY 1 ORDER BY 1",
        [("LYON", 1), ("MALMÖ", 1), ("OSLO", 0)],
    ),
    (
        "SELECT Name, COUNT(*) OVER (), (SELECT MAX(Age) FROM Crew) FROM Crew ORDER BY Name LIMIT 1",
        [("adam", 5, "n/a")],
    ),
    ("SELECT Name FROM Crew WHERE Age = (SELECT Age FROM Crew)", "other"),
    (
        "SELECT (SELECT Age FROM Crew WHERE 0), (SELECT COUNT(*) FROM Crew WHERE Town = c.Town) FROM Crew c",
        [(None, 2), (None, 2), (None, 2), (None, 2), (None, 1)],
    ),
    ("SELECT Name FROM Crew WHERE (Town, Age) = (SELECT 'LYON', '9')", [("Zoë",)]),
    (
        "SELECT Name FROM Crew WHERE Age = (SELECT MAX(Age) FROM Crew "
        "WHERE Name = (SELECT MIN(Name) FROM Crew))",
        [("adam",)],
    ),
    ("SELECT `default` FROM Crew", "unknown_column"),
]
FUNCTIONS = [
    (
        "SELECT CONCAT('a', 1, NULL), CONCAT('a', 1), CONCAT_WS('-', 'a', NULL, 2), LENGTH('é'), "
        "CHAR_LENGTH('é')",
        [(None, "a1", "a-2", 2, 1)],
    ),
    (
        "SELECT UPPER('éß'), LOWER('É'), REVERSE('ab'), REPEAT('ab', 2), LPAD('7', 3, '0'), "
        "RPAD('abc', 2, '.'), ASCII('A')",
        [("Éß", "é", "ba", "abab", "007", "ab", 65)],
    ),
    (
        "SELECT SUBSTRING('abcd', 2), SUBSTR('abcd', -3, 2), MID('abcd', 0, 2), "
        "SUBSTRING('abcd' FROM 2 FOR 1)",
        [("bcd", "bc", "", "b")],
    ),
    (
        "SELECT LEFT('abc', 2), RIGHT('abc', 2), RIGHT('abc', 0), POSITION('b' IN 'abc'), "
        "LOCATE('a', 'aba', 2)",
        [("ab", "bc", "", 2, 3)],
    ),
    (
        "SELECT SUBSTRING_INDEX('1-2-3', '-', 2), SUBSTRING_INDEX('1-2-3', '-', -1), "
        "SUBSTRING_INDEX('1', '-', 0)",
        [("1-2", "3", "")],
    ),
    (
        "SELECT TRIM(' a '), LTRIM(' a '), RTRIM(' a '), TRIM(LEADING '0' FROM '0100'), "
        "TRIM('ab' FROM 'abbaab')",
        [("a", "a ", " a", "100", "ba")],
    ),
    (
        "SELECT FORMAT(1234567.891, 2), FORMAT('1200' + 1, 0), TRUNCATE(1.99, 1), FLOOR('-1.5'), "
        "CEILING(1.2), ABS('-3')",
        [("1,234,567.89", "1,201", 1.9, -2.0, 2, 3.0)],
    ),
    (
        "SELECT POWER(2, 3), SQRT(-1), LOG(2, 8), LN(1), SIGN(-2), GREATEST(2, 10), GREATEST('2', "
        "'10'), LEAST(1, NULL)",
        [(8.0, None, 3.0, 0.0, -1, 10, "2", None)],
    ),
    (
        "SELECT IFNULL(NULL, 'a'), COALESCE(NULL, NULL, 2), ISNULL(NULL), FIELD('B', 'a', 'b'), "
        "FIND_IN_SET('b', 'a,B')",
        [("a", 2, 1, 2, 2)],
    ),
    (
        "SELECT REGEXP_REPLACE('$1,200', '[^0-9]', ''), REGEXP_SUBSTR('W 21-7', '[[:digit:]]+', 1, "
        r"2), 'a' NOT RLIKE '\\d'",
        [("1200", "7", 1)],
    ),
    (
        "SELECT REGEXP_REPLACE('a-b', '(.)-(.)', '$2$1'), MD5('a')",
        [("ba", "0cc175b9c0f1b6a831c399e269772661")],
    ),
    (
        "SELECT STR_TO_DATE('May 4, 2001', '%M %d, %Y'), STR_TO_DATE('4 Sep 01', '%e %b %y'), "
        "STR_TO_DATE('x', '%Y')",
        [("2001-05-04", "2001-09-04", None)],
    ),
    (
        "SELECT STR_TO_DATE('4 Sep 2001', '%d %M %Y'), STR_TO_DATE('May 4, 2001 (a)', '%M %d, "
        "%Y'), STR_TO_DATE('May 4', '%M %d')",
        [("2001-09-04", "2001-05-04", None)],
    ),
    (
        "SELECT YEAR('2001-05-04'), MONTH('2001-5-4'), DAY('May 4, 2001'), "
        "EXTRACT(YEAR FROM '2001-05-04'), DATE('2001/5/4')",
        [(2001, 5, None, 2001, "2001-05-04")],
    ),
    (
        "SELECT DATE_FORMAT('2001-05-04', '%W %e %M %Y'), DATEDIFF('2001-03-01', '2001-02-01'), "
        "TIME_TO_SEC('1:02:03')",
        [("Friday 4 May 2001", 28, 3723)],
    ),
    (
        "SELECT ROUND(STDDEV(Age), 6), ROUND(VAR_SAMP(Age), 6), LENGTH(GROUP_CONCAT(REPEAT('x', "
        "300))) FROM Crew",
        [(35.276054, 1555.5, 1024)],
    ),
    (
        "WITH old AS (SELECT * FROM Crew WHERE Age > 40) SELECT Name, "
        "LAG(Name) OVER (ORDER BY Name) FROM old",
        [("adam", None), ("Bea", "adam")],
    ),
    (
        "(SELECT Name FROM Crew ORDER BY Name LIMIT 1) UNION ALL (SELECT Name FROM Crew "
        "ORDER BY Name DESC LIMIT 1)",
        [("adam",), ("Zoë",)],
    ),
    (
        "SELECT c.*, p.`Pay ($)` FROM Crew c LEFT JOIN `Pay Roll` p ON p.`Home town` = "
        "c.Town WHERE c.Age = 9",
        [("Zoë", "Lyon", "9", "1", "it's", None)],
    ),
    ("SELECT strftime('%Y', '2001-05-04')", "other"),
    ("SELECT ROUND(1, 2, 3)", "other"),
]
SCHEMA = [
    ("SHOW TABLES", [("2020_cup",), ("Crew",), ("Jar",), ("Pay Roll",)]),
    ("SHOW TABLES LIKE 'C%';", [("Crew",)]),
    (
        "DESCRIBE `Pay Roll`",
        [
            ("Home town", "text", "YES", "", None, ""),
            ("Pay ($)", "text", "YES", "", None, ""),
            ("a`b", "text", "YES", "", None, ""),
        ],
    ),
    ("DESC Jar", [("v", "text", "YES", "", None, "")]),
    (
        "SHOW COLUMNS FROM Crew LIKE 'n%'",
        [("Name", "text", "YES", "", None, ""), ("Note", "text", "YES", "", None, "")],
    ),
    ("DESCRIBE jar", "unknown_table"),
    (
        "SELECT COLUMN_NAME FROM INFORMATION_SCHEMA.COLUMNS WHERE TABLE_NAME = 'Crew' "
        "ORDER BY ORDINAL_POSITION",
        [("Name",), ("Town",), ("Age",), ("Rank",), ("Note",)],
    ),
    ("SELECT COUNT(*) FROM information_schema.tables WHERE table_schema = DATABASE()", [(4,)]),
]
# Statements, and what is in the empty table `Jar` after them.
WRITES = [
    (
        [
            "INSERT INTO Jar VALUES (7), (-7), (007), (1.50), (-1.50), (.5), (5.), (+2), (TRUE), "
            "(NULL), (DEFAULT), (0.0)"
        ],
        [
            ("7",),
            ("-7",),
            ("7",),
            ("1.50",),
            ("-1.50",),
            ("0.5",),
            ("5",),
            ("2",),
            ("1",),
            (None,),
            (None,),
            ("0.0",),
        ],
    ),
    (
        [
            "INSERT INTO Jar VALUES (1e3), (1.5e-3), (1e14), (1e15), (1e-15), (1e-16), "
            "(1234567890123456e0), (0x41)"
        ],
        [
            ("1000",),
            ("0.0015",),
            ("100000000000000",),
            ("1e15",),
            ("0.000000000000001",),
            ("1e-16",),
            ("1.234567890123456e15",),
            ("A",),
        ],
    ),
    (
        [
            "INSERT INTO Jar VALUES (12345678901234567890123), (0.12345678901234567890), "
            "(-0.12345678901234567890)"
        ],
        [("12345678901234567890123",), ("0.12345678901234567890",), ("-0.12345678901234567890",)],
    ),
    (
        [
            "INSERT INTO Jar VALUES (1.10 + 1), (1.5 * 1.5), ('2' + 1), ('7' / 2), ('6' / 2), "
            "('0.1' + '0.2'), (2 * 3)"
        ],
        [("2.10",), ("2.25",), ("3",), ("3.5",), ("3",), ("0.30000000000000004",), ("6",)],
    ),
    (
        [
            "INSERT INTO Jar VALUES (7 / 2), (1 / 3), (1.0 / 4), (CONCAT(7 / 2)), (ROUND(7 / 2, 2)), "
            "(7 / 2 + 1)"
        ],
        [("3.500000000",), ("0.333333333",), ("0.250000000",), ("3.5000",), ("3.50",), ("4.500000000",)],
    ),
    (
        [
            "INSERT INTO Jar VALUES (ROUND('2.499', 2)), (ROUND(2.499, 2)), (ROUND(1.5, 3)), "
            "(CAST('2' AS DECIMAL(5, 2)) + 1)"
        ],
        [("2.5",), ("2.50",), ("1.5",), ("3.00",)],
    ),
    (
        [r"""INSERT INTO Jar VALUES ('it\'s'), ("a \"b\""), ('C:\\new'), ('C:\new'), (CONCAT(1.50, '%'))"""],
        [("it's",), ('a "b"',), ("C:\\new",), ("C:\new",), ("1.50%",)],
    ),
    (["INSERT INTO Jar SET v = 1.50"], [("1.50",)]),
    (["INSERT Jar (V) VALUE ('x') ON DUPLICATE KEY UPDATE v = 'y'"], [("x",)]),
    (["INSERT IGNORE INTO Jar VALUES ('x');"], [("x",)]),
    (["REPLACE INTO Jar VALUES ('x')"], [("x",)]),
    (["INSERT INTO Jar SELECT MAX(Age + 0) + 1 FROM Crew"], [("101",)]),
    (["INSERT INTO Jar SELECT Name FROM Crew WHERE Town = 'lyon'"], [("Zoë",), ("adam",)]),
    (["INSERT INTO Jar VALUES ('9'), ('x')", "UPDATE Jar SET v = v + 1"], [("10",), ("1",)]),
    (
        ["INSERT INTO Jar VALUES ('09'), ('x')", "UPDATE Jar j SET j.v = 2.50 WHERE j.v = 9"],
        [("2.50",), ("x",)],
    ),
    (["INSERT INTO Jar VALUES ('É'), ('e'), ('e ')", "DELETE FROM Jar WHERE v = 'E'"], [("e ",)]),
    (
        [
            "INSERT INTO Jar VALUES ('a'), ('B'), ('c')",
            "UPDATE Jar SET v = 'x' WHERE v < 'c' ORDER BY v DESC LIMIT 1",
        ],
        [("a",), ("x",), ("c",)],
    ),
    (["INSERT INTO Jar VALUES ('a'), ('a')", "DELETE FROM Jar WHERE v = 'a' LIMIT 1"], [("a",)]),
    (["INSERT INTO Jar VALUES ('1')", "UPDATE Jar SET v = v + 1, v = CONCAT(v, '!')"], [("2!",)]),
    (["INSERT INTO Jar VALUES ('a')", "TRUNCATE TABLE Jar"], []),
    (["START TRANSACTION", "INSERT INTO Jar VALUES ('a')", "COMMIT"], [("a",)]),
    (
        ["INSERT INTO Jar VALUES ('a')", "ALTER TABLE Jar ADD COLUMN w TEXT", "UPDATE Jar SET w = 1.0"],
        [("a", "1.0")],
    ),
    (
        [
            "CREATE TABLE Lid (v VARCHAR(9))",
            "INSERT INTO Lid VALUES ('a'), ('A')",
            "INSERT INTO Jar SELECT DISTINCT * FROM Lid",
            "DROP TABLE Lid",
        ],
        [("a",)],
    ),
]


@pytest.fixture(scope="module")
async def database():
    """Being async, this keeps one event loop, and so one helper process, for the whole module."""
    tables = [
        {
            "table_name": name,
            "table_info": {"columns": [{"name": column} for column in columns], "rows": rows},
        }
        for name, (columns, rows) in TABLES.items()
    ]
    return Record(description="?", type="other", label=[], table=tables).build_database()


async def run(database, query):
    return await execute(database, query, writable=True, setup=install, translate=translate)


@pytest.mark.parametrize(
    ("query", "expected"), ESCAPES + NAMES + COLLATION + NUMBERS + GROUPING + FUNCTIONS + SCHEMA
)
async def test_a_query_gives_what_mysql_gives(database, query, expected):
    result = await run(database, query)
    assert (result.error_kind or list(result.rows)) == expected, result.error


@pytest.mark.parametrize(("statements", "expected"), WRITES)
async def test_a_write_stores_what_mysql_stores(database, statements, expected):
    for statement in statements:
        result = await run(database, statement)
        assert result.error is None
        database = result.database
    assert list((await run(database, "SELECT * FROM Jar")).rows) == expected
