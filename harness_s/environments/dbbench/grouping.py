"""MySQL's rules for GROUP BY and HAVING, where SQLite's differ."""

from collections.abc import Iterator

from sqlglot import exp

from harness_s.environments.dbbench.aggregates import SPREADS
from harness_s.environments.sqlite_sandbox import Refused

_AGGREGATES = {"count", "sum", "avg", "min", "max", *SPREADS}


def apply_grouping_rules(select: exp.Select) -> None:
    aliases = {
        alias.alias.lower(): alias.this for alias in select.expressions if isinstance(alias, exp.Alias)
    }
    keys = _group_keys(select, aliases)
    having = select.args.get("having")
    if having:
        # A name in HAVING is a grouped column first, then an alias. SQLite prefers any column.
        for column in list(_bare_columns(having, keys)):
            if not column.table and (aliased := aliases.get(column.name.lower())):
                column.replace(exp.paren(aliased))

    if keys or any(_has_aggregate(part) for part in [*select.expressions, having] if part):
        _refuse_ungrouped(select, keys)
    elif having:
        select.where(having.pop().this, copy=False)


def _group_keys(select: exp.Select, aliases: dict[str, exp.Expr]) -> set[str]:
    keys = set()
    for key in group.expressions if (group := select.args.get("group")) else ():
        keys.add(_spelling(key))
        if key.is_int and 0 < (position := int(key.to_py())) <= len(select.expressions):
            keys.add(_spelling(select.expressions[position - 1].unalias()))
        elif isinstance(key, exp.Column) and (aliased := aliases.get(key.name.lower())):
            keys.add(_spelling(aliased))
    return keys


def _refuse_ungrouped(select: exp.Select, keys: set[str]) -> None:
    """ONLY_FULL_GROUP_BY, kept to the cases in which the column cannot be fixed by something else."""
    derived = any(isinstance(source.this, exp.Subquery) for source in select.find_all(exp.From, exp.Join))
    if derived or select.ctes or select.parent_select:
        return
    pinned = {
        _spelling(side)
        for clause in select.find_all(exp.Where, exp.Join)
        for equality in clause.find_all(exp.EQ)
        for side in (equality.left, equality.right)
    }
    for projection in select.expressions:
        for column in _bare_columns(projection, keys | pinned):
            raise Refused(f"the column {column.name} is neither aggregated nor in GROUP BY", "other")


def _bare_columns(node: exp.Expr, keys: set[str]) -> Iterator[exp.Column]:
    """The columns that are in no aggregate, group key or subquery."""

    def covers(part: exp.Expr) -> bool:
        any_value = isinstance(part, exp.Anonymous) and part.name.lower() == "any_value"
        return any_value or _is_aggregate(part) or isinstance(part, exp.Query) or _spelling(part) in keys

    parts = node.walk(prune=covers)
    return (part for part in parts if isinstance(part, exp.Column) and not part.is_star and not covers(part))


def _has_aggregate(node: exp.Expr) -> bool:
    return any(map(_is_aggregate, node.walk(prune=lambda part: isinstance(part, exp.Query))))


def _is_aggregate(node: exp.Expr) -> bool:
    named = isinstance(node, exp.Anonymous) and node.name.lower() in _AGGREGATES
    windowed = isinstance(node.parent, exp.Window) and node.arg_key == "this"
    return (named or isinstance(node, exp.GroupConcat)) and not windowed


def _spelling(node: exp.Expr) -> str:
    """The same for two ways to write one expression."""
    plain = node.unnest().transform(lambda part: exp.var(part.name) if isinstance(part, exp.Column) else part)
    return plain.sql(comments=False).lower()
