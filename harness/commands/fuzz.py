"""`fuzz`: rounds of random graphs on each backend.

The graphs of a round all start from what the earlier rounds have learned, and what they learn is added in
their own order. So a seed gives the same graphs, however many run at once.
"""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Iterator
from functools import partial

from ..backends import SWEPT
from ..fuzzing.campaign import SUMMARY, Campaign, FuzzOptions, Lesson
from ..jobs.runner import Batch, Job, JobRunner
from ..result import Report

_log = logging.getLogger(__name__)
# Rounds start small, since the first graphs have the most to teach.
_FIRST_ROUND, _LARGEST_ROUND = 2, 32


def fuzz(runner: JobRunner, options: FuzzOptions) -> Report:
    deadline, backends = time.monotonic() + (options.seconds or math.inf), runner.options.backends_or(SWEPT)
    runner.keep_journal(backends, "fuzz", options.seed, options.out)
    usable, missing = runner.present(backends, SUMMARY)
    campaigns = {str(backend): Campaign(runner, backend, options) for backend in usable}

    def batches(numbers: range) -> Iterator[Batch[Lesson]]:
        for number in numbers:
            for spec, campaign in campaigns.items():
                job = Job(f"{SUMMARY}/graph{number}", (spec,), partial(campaign.try_graph, number))
                yield Batch(f"graph {number} on {spec}", [job])
            if time.monotonic() > deadline:
                return

    start = 0
    while campaigns and runner.cause is None and start != options.cases:
        end = min(start + min(_FIRST_ROUND + start // 6, _LARGEST_ROUND), options.cases or 2**63)
        for lesson in runner.run(batches(range(start, end)), runner.options.threads, Lesson):
            campaigns[(lesson.result if isinstance(lesson, Lesson) else lesson).backend].take(lesson)
        _log.info("; ".join(f"{spec}: {campaign.news()}" for spec, campaign in campaigns.items()))
        if time.monotonic() >= deadline:
            break
        start = end
    return runner.report([*missing, *(result for each in campaigns.values() for result in each.results())])
