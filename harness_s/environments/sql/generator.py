"""Seeded questions in eight families. Each split has tables of its own."""

import random
from dataclasses import dataclass
from typing import Any

from harness_s.values import derive_seed


@dataclass(frozen=True)
class _Subject:
    table: str
    label: str  # a column that names the row
    group: str
    groups: tuple[str, ...]
    numbers: tuple[str, ...]


def _subjects(lines: str) -> list[_Subject]:
    fields = (line.split() for line in lines.strip().splitlines())
    return [
        _Subject(t, label, g, tuple(gs.split(",")), tuple(ns.split(","))) for t, label, g, gs, ns in fields
    ]


SUBJECTS = {
    "train": _subjects("""
        employees  name     department  sales,legal,design       salary,age
        products   name     category    toys,food,tools          price,stock
        books      title    genre       crime,poetry,history     pages,price
        students   name     major       math,music,biology       score,age
        cars       model    color       red,blue,black           speed,mileage
        movies     title    language    French,Hindi,Korean      rating,budget
        players    name     team        Lions,Bears,Hawks        goals,height
        hotels     name     city        Rome,Lima,Oslo           rooms,rate
        songs      title    style       jazz,rock,folk           plays,length
        orders     customer status      open,paid,late           amount,quantity
        farms      owner    crop        wheat,corn,rice          acres,workers
        phones     model    brand       Nova,Zen,Apex            weight,battery
        patients   name     ward        north,south,east         pulse,visits
        flights    pilot    airline     Polar,Coast,Delta        seats,delay
        shops      owner    district    harbor,center,airport    revenue,staff
        courses    teacher  level       basic,medium,advanced    credits,hours
    """),
    "validation": _subjects("""
        rivers     name     continent   Asia,Africa,Europe       depth,flow
        laptops    model    maker       Orion,Vega,Atlas         memory,cost
        recipes    dish     cuisine     Thai,Greek,Mexican       calories,minutes
        games      title    platform    mobile,console,web       downloads,levels
    """),
    "test": _subjects("""
        ships      captain  port        Lisbon,Dublin,Genoa      tonnage,crew
        museums    name     country     Spain,Japan,Egypt        visitors,paintings
        dogs       name     breed       beagle,poodle,boxer      tricks,walks
        bridges    name     material    steel,stone,wood         span,lanes
        planets    name     type        rocky,icy,giant          moons,radius
        podcasts   host     topic       science,comedy,travel    episodes,listeners
    """),
}

# For each family: its query, then the ways to ask for it.
FAMILIES = {
    "count": (
        "SELECT COUNT(*) FROM {table} WHERE {group} = '{value}';",
        "How many {table} have {group} '{value}'?",
        "Count the {table} whose {group} is '{value}'.",
    ),
    "sum": (
        "SELECT SUM({number}) FROM {table} WHERE {group} = '{value}';",
        "What is the total {number} of {table} with {group} '{value}'?",
        "Add up the {number} of the {table} whose {group} is '{value}'.",
    ),
    "average": (
        "SELECT AVG({number}) FROM {table};",
        "What is the average {number} of all {table}?",
        "Find the average {number} across the {table}.",
    ),
    "filter": (
        "SELECT {label} FROM {table} WHERE {number} > {bound};",
        "List the {label} of {table} with {number} above {bound}.",
        "Show the {label} of the {table} whose {number} is greater than {bound}.",
    ),
    "lookup": (
        "SELECT {number} FROM {table} WHERE {label} = '{row}';",
        "What is the {number} for the {label} '{row}'?",
        "Look up the {number} where the {label} is '{row}'.",
    ),
    "top": (
        "SELECT {label} FROM {table} ORDER BY {number} DESC LIMIT 1;",
        "Which {label} has the highest {number}?",
        "Give the {label} with the largest {number}.",
    ),
    "distinct": (
        "SELECT COUNT(DISTINCT {group}) FROM {table};",
        "How many different {group} values are there?",
        "Count the distinct values of {group}.",
    ),
    "per_group": (
        "SELECT {group}, COUNT(*) FROM {table} GROUP BY {group};",
        "For each {group}, show the {group} and the number of {table}.",
        "List every {group} with its count of {table}.",
    ),
}

_LABELS = "Alder Birch Cedar Dune Ember Fern Grove Heath Iris Juno Kite Lark Moss Nell Onyx Pearl Quill Reed"
# No group has three rows, the number of groups, or one row: a wrong count is never right by chance.
_GROUP_SIZES = (2, 4, 5)


def generate_records(split: str, count: int, seed: int) -> list[dict[str, Any]]:
    """The families take turns, so any eight records in a row cover them all."""
    families = list(FAMILIES)
    return [
        _record(families[index % len(families)], split, random.Random(derive_seed(seed, split, index)))
        for index in range(count)
    ]


def _record(family: str, split: str, stream: random.Random) -> dict[str, Any]:
    subject = stream.choice(SUBJECTS[split])
    sizes = stream.sample(_GROUP_SIZES, len(_GROUP_SIZES))
    groups = [group for group, size in zip(subject.groups, sizes, strict=True) for _ in range(size)]
    stream.shuffle(groups)
    labels = stream.sample(_LABELS.split(), len(groups))
    numbers = {column: stream.sample(range(12, 100), len(groups)) for column in subject.numbers}
    number = stream.choice(subject.numbers)
    if family == "top" and numbers[number][0] == max(numbers[number]):
        numbers[number].reverse()  # or LIMIT 1 alone would find it
    blanks = {
        "table": subject.table,
        "label": subject.label,
        "group": subject.group,
        "number": number,
        "value": stream.choice(subject.groups),
        "row": stream.choice(labels),
        "bound": stream.choice(sorted(numbers[number])[2:-2]),
    }
    query, *questions = FAMILIES[family]
    table = {
        "name": subject.table,
        "columns": [subject.label, subject.group, *subject.numbers],
        "rows": [list(row) for row in zip(labels, groups, *numbers.values(), strict=True)],
    }
    return {
        "family": family,
        "question": stream.choice(questions).format(**blanks),
        "tables": [table],
        "sql": query.format(**blanks),
    }
