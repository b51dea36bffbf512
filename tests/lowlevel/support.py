from liteprobe.lowlevel.runners.machine import HERE
from liteprobe.lowlevel.runners.registry import parse_spec, runner_class
from tests import models


def recipe_of(backend):
    spec = parse_spec(backend)
    return runner_class(spec.name).recipe(spec, models.add(), HERE)
