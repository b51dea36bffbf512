"""Finds the block of numbers in a table, and gives it a tensor's shape."""

from __future__ import annotations

import io
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...lowlevel.errors import UsageError
from ...lowlevel.model import Value
from ...lowlevel.model.graph import Array, Shape

# Left to choose freely, CleverCSV splits aligned columns at their minus signs.
_DELIMITERS = [",", ";", "\t", "|", " "]
_SAMPLE_CHARACTERS = 20_000  # finding the dialect is slow

# A cell that is meant as a number, even if it has a unit or marks a gap. It is no heading and no label.
_NUMERIC = re.compile(
    r"[-+($€£\s]*[.,]?\d[\d.,'’\s]*(e[-+]?\d+)?\s*[a-z%)$€£°]{0,2}"
    r"|[-+]?(nan|inf|infinity)|n/?a|null|none|true|false|#[a-z/0]+[!?]|#n/a"
    r"|[-+\d]+[;|][-+\d;|]+",  # cut at its decimal commas, and not at its separator
    re.IGNORECASE,
)
_NOTATIONS = {
    point: re.compile(
        rf"[-+]?(([1-9]\d{{0,2}}([{groups}'’\s]\d{{3}})+|\d+)([{point}]\d*)?|[{point}]\d+)(e[-+]?\d+)?",
        re.IGNORECASE,
    )
    for point, groups in (".,", ",.")
}


@dataclass(frozen=True)
class _Row:
    line: int
    cells: dict[int, str]  # those that aren't empty, by column

    @property
    def numeric(self) -> frozenset[int]:
        return frozenset(column for column, cell in self.cells.items() if _NUMERIC.fullmatch(cell))

    def at(self, column: int) -> str:
        return f"line {self.line}, column {column + 1}"


@dataclass(frozen=True)
class _Block:
    """One way to read the table."""

    rows: Sequence[_Row]
    columns: Sequence[int]
    left_out: tuple[str, ...] = ()

    def without_first_row(self) -> _Block:
        return _Block(self.rows[1:], self.columns, (*self.left_out, f"line {self.rows[0].line}, a heading"))

    def without_first_column(self) -> _Block:
        what = f"column {self.columns[0] + 1}, which numbers the rows"
        return _Block(self.rows, self.columns[1:], (*self.left_out, what))


def read_table(path: str, value: Value, notes: list[str]) -> Array:
    """What is left out, such as a title or an index, is told in `notes`."""
    rows, delimiter = _rows(path)
    heading, block = _find_block(rows)
    if delimiter == "," and _is_cut_at_decimal_commas(heading, block):
        block = _rejoined(block)
    block, shape = _choose(list(_readings(heading, block)), value, delimiter)
    if shape != value.shape and len(block.columns) == 1:
        _refuse_gaps(block, rows)
    if block.left_out:
        notes.append(f"{value.name}: left out of the table: {'; '.join(block.left_out)}")
    return np.array(_numbers(block, delimiter)).reshape(shape)


def _rows(path: str) -> tuple[list[_Row], str]:
    """Those that aren't blank, and what separates their cells."""
    try:
        import clevercsv
        from clevercsv.encoding import get_encoding
    except ImportError:  # it has no wheel for Windows on Arm
        raise UsageError("reading a table needs `pip install clevercsv`; or save it as .npy") from None

    try:
        text = Path(path).read_text(get_encoding(path))
        dialect = clevercsv.Detector().detect(text[:_SAMPLE_CHARACTERS], _DELIMITERS)
        if dialect is None:
            raise UsageError(
                "it isn't clear what separates its cells: save it with commas and decimal points"
            )
        table = list(clevercsv.reader(io.StringIO(text), dialect))
    except (UnicodeError, clevercsv.Error):
        raise UsageError("it is not a table in text: save it as “CSV UTF-8”") from None
    rows = []
    for line, cells in enumerate(table, 1):
        cells = [cell.strip().replace("−", "-") for cell in cells]
        if dialect.delimiter == " ":  # columns are aligned with runs of spaces, perhaps after a separator
            cells = [cell[:-1] if cell[-1] in ",;" else cell for cell in " ".join(cells).split()]
        if any(cells):
            rows.append(_Row(line, {column: cell for column, cell in enumerate(cells) if cell}))
    return rows, dialect.delimiter or ""


def _find_block(rows: Sequence[_Row]) -> tuple[_Row | None, _Block]:
    """The row above the numbers, and the numbers without titles, footnotes and columns of labels."""
    numeric = [row.numeric for row in rows]
    if not any(numeric):
        raise UsageError("it holds no numbers" + (f", but {_quoted(rows[-1])}" if rows else ""))
    counts = Counter(numeric)
    usual = max(counts, key=lambda columns: counts[columns] * len(columns))
    filled = rows[numeric.index(usual)].cells.keys()

    def is_text(i: int) -> bool:
        """A title may hold a number, as in "Run,7". A row of data with a mistyped cell must stay."""
        has_words = bool(usual & rows[i].cells.keys() - numeric[i])
        stands_apart = i + 1 < len(rows) and (rows[i + 1].line > rows[i].line + 1 or not numeric[i + 1])
        return not numeric[i] or (has_words and (len(rows[i].cells) != len(filled) or stands_apart))

    data = [i for i in range(len(rows)) if numeric[i] == usual or not is_text(i)]
    first, stop = data[0], data[-1] + 1
    columns = sorted(frozenset().union(*numeric[first:stop]))
    labels = sorted({column for row in rows[first:stop] for column in row.cells} - set(columns))
    left_out = [f"column {column + 1}, which is text" for column in labels]
    if first:
        left_out.append(f"{first} row(s) of text above the numbers")
    if stop < len(rows):
        left_out.append(f"{len(rows) - stop} row(s) of text below them")
    return rows[first - 1] if first else None, _Block(rows[first:stop], columns, tuple(left_out))


def _quoted(row: _Row) -> str:
    return f"{' '.join(row.cells.values())[:40]!r} in line {row.line}"


def _may_have_decimal_commas(block: _Block) -> bool:
    return list(block.columns) == [0, 1] and all(
        re.fullmatch(
            r"[-+]?\d+,(\d+(e[-+]?\d+)?)?", f"{row.cells.get(0)},{row.cells.get(1, '')}", re.IGNORECASE
        )
        for row in block.rows
    )


def _is_cut_at_decimal_commas(heading: _Row | None, block: _Block) -> bool:
    """A single column has no separator to tell it from two. But no whole number is written -0 or 05."""
    if (heading is not None and len(heading.cells) > 1) or not _may_have_decimal_commas(block):
        return False
    return any(row.cells[0] == "-0" or re.match(r"0\d", row.cells.get(1, "")) for row in block.rows)


def _rejoined(block: _Block) -> _Block:
    return _Block(
        [_Row(row.line, {0: ".".join(row.cells.values())}) for row in block.rows], [0], block.left_out
    )


def _counts(cells: Sequence[str | None], start: int) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells, start))


def _readings(heading: _Row | None, block: _Block) -> Iterator[_Block]:
    """pandas numbers the columns and the rows, and those numbers may or may not be told from data."""
    (top, *below), (left, *others) = block.rows, block.columns
    if heading is not None and heading.cells.keys() >= set(others or [left]):
        if others and left not in heading.cells and top.cells.get(left, "").isdecimal():
            yield block.without_first_column()  # an index has no name, and needn't be in order
        else:
            yield from _with_and_without_index(block)
    elif below and others and left not in top.cells and _counts([top.cells.get(i) for i in others], 0):
        yield block.without_first_row().without_first_column()
    elif below and _counts([top.cells.get(i) for i in block.columns], 0):
        yield from _with_and_without_index(block.without_first_row())
        whole = any(all(cell.lstrip("-").isdecimal() for cell in row.cells.values()) for row in below)
        if whole or len(block.columns) < 3:
            yield from _with_and_without_index(block)
    else:
        yield from _with_and_without_index(block)


def _with_and_without_index(block: _Block) -> Iterator[_Block]:
    yield block
    first = [row.cells.get(block.columns[0]) for row in block.rows]
    if len(block.columns) > 1 and len(first) > 2 and (_counts(first, 0) or _counts(first, 1)):
        yield block.without_first_column()


def _choose(readings: Sequence[_Block], value: Value, delimiter: str) -> tuple[_Block, Shape]:
    """The one reading that fits the tensor."""
    shapes = [_shape_for(value, len(block.rows), len(block.columns)) for block in readings]
    fitting = [(block, shape) for block, shape in zip(readings, shapes, strict=True) if shape is not None]
    plain = min(readings, key=lambda block: len(block.left_out))
    has_its_width = [
        pair for pair in fitting if len(pair[0].columns) > 1 and pair[1][-1] == len(pair[0].columns)
    ]
    fitting = has_its_width or fitting
    if len(fitting) > 1:
        doubt = min(set(fitting[0][0].left_out) ^ set(fitting[1][0].left_out)).partition(",")[0]
        raise UsageError(
            f"{doubt} may be data, or only number the cells, as pandas does: remove it, or write its numbers "
            "with a decimal point"
        )
    if fitting and len(fitting[0][0].columns) == len(readings[0].columns):
        return fitting[0]
    if delimiter == "," and _may_have_decimal_commas(plain) and _shape_for(value, len(plain.rows), 1):
        row = next(row for row in plain.rows if len(row.cells) > 1)
        raise UsageError(
            f"{','.join(row.cells.values())!r} in line {row.line} may be two numbers, or one with a decimal "
            "comma: save a single column with decimal points"
        )
    if fitting:
        return fitting[0]
    block = readings[0]
    _numbers(block, delimiter)  # a bad cell is the likelier cause
    rows, columns = len(block.rows), len(block.columns)
    wanted = ", ".join("any" if i in value.dynamic_axes else str(n) for i, n in enumerate(value.shape))
    advice = "transpose it" if _shape_for(value, columns, rows) is not None else "each file is one sample"
    without = f" (without {'; '.join(block.left_out)})" if block.left_out else ""
    raise UsageError(f"the table is {rows}×{columns}{without}, and {value.name!r} is [{wanted}]: {advice}")


def _shape_for(value: Value, rows: int, columns: int) -> Shape | None:
    """A row must be whole axes of the tensor, unless the table or the tensor is flat."""
    shapes = [value.shape]
    for axis in value.dynamic_axes[::-1]:
        extent = rows * columns * value.shape[axis] // max(value.size, 1)
        shapes.append((*value.shape[:axis], extent, *value.shape[axis + 1 :]))
    if len(value.dynamic_axes) > 1:
        *_, down, across = value.dynamic_axes
        shapes.insert(0, tuple({down: rows, across: columns}.get(i, n) for i, n in enumerate(value.shape)))
    is_flat = 1 in (rows, columns) or (not value.dynamic_axes and max(value.shape, default=1) == value.size)
    for shape in shapes:
        widths = (math.prod(shape[axis:]) for axis in range(len(shape)))
        if math.prod(shape) == rows * columns and (is_flat or columns in widths):
            return shape
    return None


def _refuse_gaps(block: _Block, rows: Sequence[_Row]) -> None:
    """In a single column that sets the tensor's length, nothing else would show that a number is missing."""
    for row in rows:
        is_beside = row.line in (block.rows[0].line - 1, block.rows[-1].line + 1)
        if is_beside and re.search(r"\d[.,\uff0e]\d", " ".join(row.cells.values())):
            raise UsageError(f"{_quoted(row)} is neither a number nor a heading")
    lines = [row.line for row in block.rows]
    gaps = np.diff(lines)
    if gaps.size and gaps.min() == 1 < gaps.max():
        raise UsageError(f"line {lines[int(np.argmax(gaps > 1))] + 1} is empty: fill it in, or remove it")


def _numbers(block: _Block, delimiter: str) -> list[int | float]:
    """The whole table has decimal points, or decimal commas."""
    cells = [(row, column, row.cells.get(column, "")) for row in block.rows for column in block.columns]
    readings = {point: [_number(cell, point) for _, _, cell in cells] for point in _NOTATIONS}
    points, commas = readings.values()
    if None in points and None in commas:
        row, column, cell = cells[min(points, commas, key=lambda numbers: numbers.count(None)).index(None)]
        raise UsageError(
            f"{row.at(column)} " + (f"holds {cell[:40]!r}, not a number" if cell else "is empty")
        )
    if None not in points and None not in commas:
        for (row, column, cell), one, other in zip(cells, points, commas, strict=True):
            if one != other and ("," in cell or delimiter == ";"):
                raise UsageError(
                    f"{row.at(column)} holds {cell!r}, which may be {one} or {other}: save the table with "
                    "commas and decimal points, and without thousands separators"
                )
    return [number for number in (commas if None in points else points) if number is not None]


def _number(cell: str, point: str) -> int | float | None:
    if not _NOTATIONS[point].fullmatch(cell):
        return None
    plain = re.sub(rf"[^-+\deE{point}]", "", cell).replace(",", ".")
    return int(plain) if plain.lstrip("-+").isdecimal() else float(plain)
