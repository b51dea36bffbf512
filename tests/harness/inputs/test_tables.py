"""Tables as people save them give the clean numbers, or a message that names the cause."""

from pathlib import Path

import numpy as np
import pytest

from liteprobe.harness.inputs.subjects import InputOptions, load_subject
from liteprobe.lowlevel import UsageError
from liteprobe.lowlevel.model import GraphBuilder

DATA = Path(__file__).parents[2] / "cases" / "data"
ROWS = [[0.56, 0.768, 0.476], [0.89, 0.224, 0.49], [0.17, 0.238, 0.613], [0.602, 0.381, 0.009]]
CLEAN = [[1, 2.5], [-3, 0.4]]


def given(model, path):
    return load_subject(model, InputOptions([(None, path)])).given[0]


@pytest.fixture
def read(tmp_path):
    def read(text, shape, encoding="utf-8"):
        """None is a dynamic axis."""
        b = GraphBuilder()
        x = b.input([n or 1 for n in shape], dynamic_axes=tuple(i for i, n in enumerate(shape) if not n))
        (tmp_path / "a.csv").write_bytes(text.encode(encoding))
        return given(b.model(b.op("ADD", x, x)), tmp_path / "a.csv")

    return read


@pytest.mark.parametrize(
    ("name", "model", "numbers"),
    [
        ("decimal_comma.csv", "series_dyn", [0.5, 0.25, -0.75, 1.125]),
        ("pandas_header.csv", "tab_dyn", ROWS),
        ("pandas_index.csv", "tab_dyn", ROWS[:3]),
        ("numbers.txt", "tab", [[0.1, 0.2, 0.3]] * 4),
    ],
)
def test_ordinary_files(name, model, numbers):
    np.testing.assert_equal(given(DATA / f"{model}.tflite", DATA / name), np.float32([numbers]))


@pytest.mark.parametrize(
    ("name", "model", "message"),
    [
        ("ragged.csv", "tab_dyn", "line 2, column 3 is empty"),
        ("transposed.csv", "tab", r"is 3×4, and 'x' is \[1, 4, 3\]: transpose it"),
        ("transposed.csv", "tab_dyn", r"is 3×4, and 'x' is \[1, any, 3\]"),
    ],
)
def test_ordinary_mistakes(name, model, message):
    with pytest.raises(UsageError, match=message):
        given(DATA / f"{model}.tflite", DATA / name)


@pytest.mark.parametrize("shape", [(2, 2), (None, 2), (None, None)])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("\ufeff1,2.5\r\n-3,4E-01\r\n", "utf-8"),
        ('x,"y, in m"\n"1","2.5"\n-3, 0.4', "utf-8"),
        ("1,2.5,,\n-3,0.4,,\n,,,\n\n", "utf-8"),
        ("1;2,5\r\n-3;0,4\r\n", "utf-8"),
        ("Größe;Maß\r\n1;2,5\r\n-3;0,4\r\n", "cp1252"),
        ("1\t2.5\r\n−3\t0.4\r\n", "utf-16"),
        ('1,"2,5"\n-3,"0,4"\n', "utf-8"),
        ("Readings of 3 May\nRun,7\n\nx,y\n1,2.5\n-3,0.4\n\nSource: the lab\n", "utf-8"),
        (",0,1\n0,1.0,2.5\n1,-3.0,0.4\n", "utf-8"),
        (",x,y\n17,1.0,2.5\n4,-3.0,0.4\n", "utf-8"),
        ("day,x,y\n2024-05-03,1,2.5\n2024-05-04,-3,0.4\n", "utf-8"),
        ("The second test run\n  1.000,  2.500\n -3.000,  0.400\n", "utf-8"),
        ("   1,0000;   2,5000\n  -3,0000;   0,4000\n", "utf-8"),
        ("# x y\n  1.00   2.50\n -3.00   0.40\n", "utf-8"),
    ],
)
def test_one_table_saved_in_many_ways(read, text, encoding, shape):
    np.testing.assert_equal(read(text, shape, encoding), np.float32(CLEAN))


@pytest.mark.parametrize(
    ("text", "shape", "numbers"),
    [
        ("1\r2.5\r-3\r.4\r", (2, 2), CLEAN),
        ("1,2.5\n-3,0.4\n", (4,), [1, 2.5, -3, 0.4]),
        ("0,1\n2,3\n", (2, 2), [[0, 1], [2, 3]]),
        ("0\n0.5\n0.25\n", (2,), [0.5, 0.25]),
        ("t,volts\n1,0.5\n2,0.25\n3,4\n", (None,), [0.5, 0.25, 4]),
        ("1.234,5;2\n", (2,), [1234.5, 2]),
        ('"1,234.5",2\n', (2,), [1234.5, 2]),
        ("1.234,5.678\n", (2,), [1.234, 5.678]),
        (" 0.1 -0.3\n 0.2 -0.4\n", (2, 2), [[0.1, -0.3], [0.2, -0.4]]),
    ],
)
def test_what_the_shape_or_another_cell_settles(read, text, shape, numbers):
    np.testing.assert_equal(read(text, shape), np.float32(numbers))


@pytest.mark.parametrize(
    ("text", "shape", "message"),
    [
        ("0,5\n0,25\n", (1, None), "'0,5' in line 1 may be two numbers, or one with a decimal comma"),
        ("1,5\n2,25\n3,5\n", (1, None), "decimal comma"),
        ("0\n0.5\n0.25\n", (None,), "line 1 may be data"),
        ('1,2\n"3,000",4\n', (2, 2), "line 2, column 1 holds '3,000', which may be 3000 or 3.0"),
        ("1,2\n,4\n", (2, 2), "line 2, column 1 is empty"),
        ("1.5\n2\n\n4\n", (None,), "line 3 is empty"),
        ("1.5,oops\n3,4\n5,6\n", (None, 2), "line 1, column 2 holds 'oops'"),
        ("about 0.5\n3\n4\n", (None,), "'about 0.5' in line 1 is neither"),
        ("Test log\n1.5, 2, 3\n4.5, , 6\n", (None, 3), "line 3, column 2 is empty"),
        (
            "My data, exported today\n72,7707;407,763\n204,079;397,799\n103,903;75,8293\n",
            (3, 2),
            "not a number",
        ),
        ("NA\n3\n4\n", (None,), "holds 'NA'"),
        ("1.5,2\n3,4\nTotal,6\n", (None, 2), "holds 'Total'"),
        ("x,y\n1.5,2\nx,y\n3,4\n", (None, 2), "line 3, column 1 holds 'x'"),
        ("1.5,2\n3,4\n5,6\n", (2, 2), r"is 3×2, and .* is \[2, 2\]: each file is one sample"),
        ("0,1,2\n.1,.2,.3\n", (2, 3), r"is 1×3 \(without line 1, a heading\)"),
        ("cat\ndog\n", (2,), "holds no numbers"),
    ],
)
def test_doubts_are_named(read, text, shape, message):
    with pytest.raises(UsageError, match=rf"a\.csv: .*{message}"):
        read(text, shape)
