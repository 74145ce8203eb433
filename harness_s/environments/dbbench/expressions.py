"""Writes a MySQL tree as SQLite text in which every expression keeps MySQL's meaning.

Comparisons, coercions and functions become calls of what `functions.install` adds. Whatever SQLite
sorts, groups or deduplicates itself is given the collation.
"""

from decimal import Decimal
from typing import Any

from sqlglot import exp
from sqlglot.errors import ErrorLevel
from sqlglot.generators.sqlite import SQLiteGenerator

from harness_s.environments.dbbench.aggregates import SPREADS
from harness_s.environments.dbbench.collation import COLLATION
from harness_s.environments.dbbench.decimals import INTEGER_TYPES, decimal_size, places
from harness_s.environments.dbbench.functions import FUNCTIONS, PREFIX, SYNONYMS
from harness_s.environments.sqlite_sandbox import STATEMENT_BYTES, Refused, quote

_COMPARISONS = {exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_ARITHMETIC = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*"}
_OPERATORS = {exp.Div: "divide", exp.IntDiv: "integer_divide", exp.Mod: "mod", exp.RegexpLike: "regexp_like"}
_SAME_IN_SQLITE = {
    *("coalesce", "ifnull", "row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile"),
    *("lag", "lead", "first_value", "last_value", "nth_value"),
}
# The clauses in which SQLite compares a value by itself.
_COMPARED_BY_SQLITE = {
    (exp.Select, "expressions"),
    (exp.Alias, "this"),
    (exp.Group, "expressions"),
    (exp.Ordered, "this"),
    (exp.Window, "partition_by"),
}


def to_sqlite(statement: exp.Expr) -> str:
    writer = _Writer(dialect="sqlite", comments=False, unsupported_level=ErrorLevel.IMMEDIATE)
    return writer.generate(statement, copy=False)


def _call(name: str, *arguments: object) -> str:
    return f"{PREFIX}{name}({', '.join(map(str, arguments))})"


def _string(text: str) -> str:
    if "\0" in text:  # SQLite's source text cannot hold it
        return f"CAST(x'{text.encode().hex()}' AS TEXT)"
    return "'" + text.replace("'", "''") + "'"


def _is_scalar(subquery: exp.Subquery) -> bool:
    """Not the rows of an IN, nor one side of a comparison of rows."""
    return subquery.arg_key != "query" and len(subquery.selects) == 1 and not subquery.is_star


class _Writer(SQLiteGenerator):
    def sql(self, expression: Any, key: str | None = None, comment: bool = True) -> str:
        if key is not None or not isinstance(expression, exp.Expr):
            return super().sql(expression, key, comment)
        text = self._expression(expression) or super().sql(expression, comment=comment)
        if len(text) > STATEMENT_BYTES:  # an operand written twice doubles the text at each level
            raise Refused("the statement is too complex", "limit")
        compared = (type(expression.parent), expression.arg_key) in _COMPARED_BY_SQLITE
        if not compared or isinstance(expression, exp.Alias) or expression.is_star or expression.is_number:
            return text
        return f"({self._settled(expression, text)}) COLLATE {COLLATION}"

    def _expression(self, node: exp.Expr) -> str | None:
        """None leaves the node to sqlglot."""
        match node:
            case exp.Identifier():
                return quote(node.name)
            case exp.Literal(is_string=True) | exp.National():
                return _string(node.name)
            case exp.Introducer():
                return self.sql(node.expression)
            case exp.Subquery(parent=exp.Condition() | exp.Alias() | exp.Select()) if _is_scalar(node):
                return self._aggregated("only", node)
            case exp.EQ(parent=exp.Update(), arg_key="expressions"):
                return f"{quote(node.left.name)} = {self._stored(node.right)}"
            case exp.Tuple(parent=exp.Values(parent=exp.Insert())):
                return f"({', '.join(map(self._stored, node.expressions))})"
            case exp.Insert(expression=exp.Select() as select) if not select.is_star:
                return self._insert_select(node, select)
            case exp.ColumnDef():
                return f"{self.columndef_sql(node)} COLLATE {COLLATION}"
            case exp.Collate():
                sensitive = node.expression.name.lower().endswith(("bin", "binary", "_cs"))
                return _call("binary", self.sql(node.this)) if sensitive else self.sql(node.this)
            case exp.Parameter() | exp.SessionParameter() | exp.Placeholder():
                raise Refused("variables are not supported", "other")
            case exp.Interval():
                raise Refused("INTERVAL is not supported", "other")
        return self._predicate(node) or self._arithmetic(node) or self._function(node)

    def _insert_select(self, insert: exp.Insert, select: exp.Select) -> str:
        # SQLite would store the double 3 as '3.0'.
        for value in [projection.unalias() for projection in select.expressions]:
            if not isinstance(value, exp.Column):
                value.replace(exp.cast(value, exp.DType.CHAR))
        return self.insert_sql(insert)

    # Operands

    def _number(self, node: exp.Expr) -> str:
        numeric = node.is_number or type(node) in _ARITHMETIC
        return self.sql(node) if numeric else _call("number", self.sql(node))

    def _text(self, node: exp.Expr) -> str:
        if node.is_string:
            return self.sql(node)
        if (decimals := places(node)) is None:
            return _call("text", self.sql(node))
        if node.is_number:  # from its digits, of which a double may hold too few
            digits = Decimal(node.sql())
            return _string(f"{digits if digits else abs(digits):f}")
        return _call("decimal_text", self.sql(node), decimals)

    def _stored(self, node: exp.Expr) -> str:
        if node.find(exp.Div) and (decimals := places(node, stored=True)):
            return _call("decimal_text", self.sql(node), decimals)
        return self._text(node)

    def _settled(self, node: exp.Expr, text: str | None = None) -> str:
        """An exact value rounded to its places, so that 0.1 + 0.2 is 0.3."""
        text = text or self.sql(node)
        decimals = None if node.is_number else places(node)
        return _call("round_exact", text, decimals) if decimals else text

    def _aggregated(self, aggregate: str, query: exp.Expr) -> str:
        rows = f"WITH _rows(_value) AS ({self.sql(query.unnest())})"
        return f"({rows} SELECT {_call(aggregate, '_value')} FROM _rows)"

    def _collated(self, node: exp.Expr) -> str:
        return f"({self.sql(node)}) COLLATE {COLLATION}"

    # Predicates

    def _predicate(self, node: exp.Expr) -> str | None:
        match node:
            case exp.Binary() if operator := _COMPARISONS.get(type(node)):
                return self._compare(node.left, operator, node.right)
            case exp.NullSafeEQ():
                both_null = f"({self.sql(node.left)}) IS NULL AND ({self.sql(node.right)}) IS NULL"
                return f"COALESCE({self._compare(node.left, '=', node.right)}, {both_null})"
            case exp.Between():
                low, high = node.args["low"], node.args["high"]
                return f"({self._compare(node.this, '>=', low)} AND {self._compare(node.this, '<=', high)})"
            case exp.In() if not node.args.get("query"):
                if not node.expressions:
                    raise Refused("syntax error: IN needs a list of values", "syntax")
                return f"({' OR '.join(self._compare(node.this, '=', item) for item in node.expressions)})"
            case exp.In() if not isinstance(node.this, exp.Tuple):
                return self._quantified(node.this, "=", "ANY", node.args["query"])
            case exp.Like():
                return self._like(node)
            case exp.Escape(this=exp.Like() as like):
                return self._like(like, self.sql(node.expression))
            case exp.Xor():
                return f"((NOT ({self.sql(node.left)})) <> (NOT ({self.sql(node.right)})))"
            case exp.Case() if node.this:
                branches = [
                    f"WHEN {self._compare(node.this, '=', branch.this)} THEN {self.sql(branch, 'true')}"
                    for branch in node.args["ifs"]
                ]
                return f"CASE {' '.join(branches)} ELSE {self.sql(node, 'default') or 'NULL'} END"
        return None

    def _compare(self, left: exp.Expr, operator: str, right: exp.Expr) -> str:
        if isinstance(right, exp.Any | exp.All):
            return self._quantified(left, operator, right.key.upper(), right.this)
        if isinstance(left, exp.Tuple):
            return f"({self.sql(left)} {operator} {self.sql(right)})"
        return f"({_call('compare', self._settled(left), self._settled(right))} {operator} 0)"

    def _quantified(self, value: exp.Expr, operator: str, quantifier: str, query: exp.Expr) -> str:
        packed = self._aggregated("pack", query)
        return _call("quantified", self._settled(value), _string(operator), _string(quantifier), packed)

    def _like(self, node: exp.Like, *escape: str) -> str:
        matches = _call("like", self.sql(node.left), self.sql(node.right), *escape)
        return f"(NOT {matches})" if node.args.get("negate") else matches

    # Arithmetic and casts

    def _arithmetic(self, node: exp.Expr) -> str | None:
        match node:
            case exp.Binary() if operator := _ARITHMETIC.get(type(node)):
                return f"{self._number(node.left)} {operator} {self._number(node.right)}"
            case exp.Binary() if name := _OPERATORS.get(type(node)):
                return _call(name, self.sql(node.left), self.sql(node.right))
            case exp.Neg():
                return f"- {self._number(node.this)}"
            case exp.Cast():
                return self._cast(node.this, node.to)
        return None

    def _cast(self, value: exp.Expr, to: exp.DataType) -> str:
        match to.this:
            case kind if kind in INTEGER_TYPES:
                text = self.sql(value)
                return _call("integer", _call("round_exact", text) if places(value) else text)
            case exp.DType.DECIMAL:
                return _call("cast_decimal", self.sql(value), *decimal_size(to))
            case exp.DType.DOUBLE | exp.DType.FLOAT:
                return f"CAST({self._number(value)} AS REAL)"
            case exp.DType.CHAR if to.expressions:
                return _call("left", self._text(value), int(to.expressions[0].name))
            case exp.DType.CHAR | exp.DType.NCHAR | exp.DType.CHARACTER_SET:
                return self._text(value)
            case exp.DType.BINARY:
                return _call("binary", self.sql(value))
            case exp.DType.DATE:
                return _call("date", self.sql(value))
            case exp.DType.DATETIME:
                return _call("date_format", self.sql(value), _string("%Y-%m-%d %T"))
        raise Refused(f"syntax error: CAST has no type {to.this.name}; use SIGNED, DECIMAL or CHAR", "syntax")

    # Functions

    def _function(self, node: exp.Expr) -> str | None:
        match node:
            case exp.Anonymous():
                return self._named(node.name.lower(), node.expressions)
            case exp.Concat():
                return self._named("concat", node.expressions)
            case exp.Substring():
                parts = (node.args.get(part) for part in ("this", "start", "length"))
                return self._named("substring", [part for part in parts if part])
            case exp.StrPosition():
                return self._named("locate", [node.args["substr"], node.this])
            case exp.Extract():
                return self._named(node.this.name.lower(), [node.expression])
            case exp.Trim():
                unwanted = self.sql(node.expression) or _string(" ")
                return _call("trim", self._text(node.this), _string(node.text("position").upper()), unwanted)
            case exp.GroupConcat():
                return self._group_concat(node)
            case exp.Func() if not isinstance(node, exp.Case | exp.Exists | exp.Connector):
                raise Refused(f"no such function: {node.sql_name()}", "other")
        return None

    def _named(self, name: str, arguments: list[exp.Expr]) -> str:
        name = SYNONYMS.get(name, name)
        match name, arguments:
            case "count", [exp.Star()]:
                return "COUNT(*)"
            case "count", [exp.Distinct(expressions=[_, _, *_] as values)]:
                return f"COUNT(DISTINCT {_call('row_key', *map(self.sql, values))})"
            case "count" | "min" | "max" | "sum" | "avg", [value]:
                write = self._number if name in ("sum", "avg") else self._collated
                if isinstance(value, exp.Distinct):
                    return f"{name}(DISTINCT {', '.join(map(write, value.expressions))})"
                return f"{name}({write(value)})"
            case _, [value] if name in SPREADS:
                return _call(name, self._number(value))
            case "any_value", [value]:
                return f"({self.sql(value)})"
            case "if", [_, _, _]:
                return self.func("iif", *arguments)
            case "isnull", [value]:
                return f"(({self.sql(value)}) IS NULL)"
            case "nullif", [value, other]:
                return f"iif({self._compare(value, '=', other)}, NULL, {self.sql(value)})"
            case "round", [value, *_] if places(value) is not None:
                return _call("round_exact", *map(self.sql, arguments))
            case _ if name in _SAME_IN_SQLITE:
                return self.func(name, *arguments)
        if name not in FUNCTIONS or not FUNCTIONS[name].accepts(len(arguments)):
            raise Refused(f"no such function: {name.upper()} with {len(arguments)} argument(s)", "other")
        # A function of text has to see 1.50 as '1.50'.
        of_text = FUNCTIONS[name].parameters.startswith(("t", "b"))
        return _call(name, *(self._text(a) if of_text and places(a) else self.sql(a) for a in arguments))

    def _group_concat(self, node: exp.GroupConcat) -> str:
        value, keys = node.this, []
        if isinstance(value, exp.Order):
            value, keys = value.this, [(key.this, key.args.get("desc")) for key in value.expressions]
        if distinct := isinstance(value, exp.Distinct):
            (value,) = value.expressions
            keys = keys or [(value, False)]  # MySQL removes duplicates by sorting
        order = [f"{self.sql(key)}, {-1 if descending else 1}" for key, descending in keys]
        separator = self.sql(node, "separator") or _string(",")
        return _call("group_concat", self._text(value), separator, int(distinct), *order)
