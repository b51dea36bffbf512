import gc

import pytest

from liteprobe.lowlevel import ClosedError, live_handles
from liteprobe.lowlevel.handle import Handle


def test_a_handle_is_freed_once_and_then_refuses_use():
    freed = []
    with Handle(7, freed.append) as handle:
        assert (handle.raw, live_handles()["Handle"]) == (7, 1)
    handle.close()
    assert freed == [7]
    assert "Handle" not in live_handles()
    with pytest.raises(ClosedError, match="`with` block"):
        _ = handle.raw


def test_children_go_first_and_owned_handles_last():
    freed = []
    parent = Handle("parent", freed.append)
    parent.own(Handle("owned", freed.append))
    children = [Handle(name, freed.append, [parent]) for name in ("older", "newer")]
    parent.close()
    assert freed == ["newer", "older", "parent", "owned"]
    assert all(child.closed for child in children)


def test_the_order_holds_when_a_cycle_is_collected():
    freed = []
    parent = Handle("parent", freed.append)
    parent.child = Handle("child", freed.append, [parent])
    del parent
    gc.collect()
    assert freed == ["child", "parent"]


def test_a_failing_destructor_is_raised_and_skips_nothing():
    freed = []
    parent = Handle("parent", freed.append)
    child = Handle(0, lambda raw: 1 / raw, [parent])
    with pytest.raises(ZeroDivisionError):
        parent.close()
    assert freed == ["parent"]
    assert child.closed
