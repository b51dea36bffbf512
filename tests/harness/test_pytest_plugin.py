import platform

import pytest

from tests import models


@pytest.fixture
def project(pytester):
    models.saved(models.add(), pytester.path)
    pytester.makepyfile(
        test_parity="def test_it(backend, assert_parity): assert_parity('model.tflite', backend)"
    )
    return pytester


def test_ids_are_stable_and_a_projects_own_backend_wins(project):
    project.makepyfile(
        test_own="""
        import pytest
        @pytest.fixture
        def backend(): return "mine"
        def test_fixture(backend): pass
        @pytest.mark.parametrize("backend", ["a"])
        def test_parameter(backend): pass
        """
    )
    lines = project.runpytest_subprocess("--collect-only", "-q").outlines
    assert [line.split("::")[1] for line in lines if "::" in line] == [
        "test_fixture",
        "test_parameter[a]",
        *(f"test_it[{spec}]" for spec in ("xnnpack", "gl", "gl:io=ssbo", "cl", "webgpu")),
    ]


def test_backends_and_a_baseline_per_host_under_xdist(project, plugin):
    (project.path / f"{platform.node()}.txt").write_text(f"fail {plugin('stale')} model.tflite\n")
    specs = [f"--liteprobe-backend={spec}" for spec in ("xnnpack", plugin("wrong"), plugin("stale"), "nnapi")]
    done = project.runpytest_subprocess("-n2", *specs, "--liteprobe-baseline={host}.txt")
    done.assert_outcomes(passed=1, failed=1, xfailed=1, errors=1)
    done.stdout.fnmatch_lines(["*nnapi is unavailable*", "*new failure*"])


def test_a_default_backend_that_is_missing_is_skipped_with_its_cure(project, monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", "/none")
    done = project.runpytest_subprocess("-k", "webgpu", "-rs")
    done.assert_outcomes(skipped=1)
    done.stdout.fnmatch_lines(["*VK_ICD_FILENAMES*"])


def test_a_bad_spec_stops_the_run(project):
    project.makeini("[pytest]\nliteprobe_backends = gll")
    project.runpytest_subprocess().stderr.fnmatch_lines(["*did you mean gl*"])


def test_the_driver_fixtures_notice_leaks_and_errors(project):
    project.makepyfile(
        test_driver="""
        import numpy as np, pytest
        from liteprobe.bindings.gles import Gles
        from liteprobe.lowlevel import Buffer, GlError, Tensor, open_runner
        from liteprobe.lowlevel.cl import ClBuffer
        KEPT, A = [], np.ones((1, 4, 4, 4), "float32")

        def test_clean_gl(gl_context):
            with Tensor("float32", A.shape, gl=gl_context) as tensor:
                with tensor.cpu_write() as array:
                    array[...] = A
                with tensor.ssbo_read(), open_runner("model.tflite", "gl:io=ssbo", gl=gl_context) as runner:
                    assert runner.infer([A, A])[0].min() == 2
                with tensor.texture_read():
                    pass

        def test_clean_cl(cl_environment):
            with open_runner("model.tflite", "cl", cl=cl_environment) as runner:
                assert runner.infer([A, A])[0].min() == 2

        def test_gl_leak(gl_context): KEPT.append(Buffer(gl_context, 16))
        def test_cl_leak(cl_environment): KEPT.append(ClBuffer(cl_environment.context, 16))
        def test_gl_error(gl_context): gl_context.run(lambda: Gles.get().glBindBuffer(0, 0))
        """
    )
    done = project.runpytest_subprocess("test_driver.py", "-rEf")
    done.assert_outcomes(passed=4, errors=2, failed=1)
    done.stdout.fnmatch_lines(
        ["*left open: {'Buffer': 1}*", "*left open: {'ClBuffer': 1}*", "*INVALID_ENUM*"]
    )


def test_a_known_failure_does_not_end_the_test(pytester, plugin):
    for name in ("known.tflite", "new.tflite"):
        models.saved(models.add(), pytester.path, name)
    pytester.maketxtfile(known=f"fail {plugin('wrong')} known.tflite out0=1,100%")
    pytester.makepyfile(f"""
        def test_both(assert_parity):
            assert_parity("known.tflite", {plugin("wrong")!r})
            assert_parity("new.tflite", {plugin("wrong")!r})
    """)
    pytester.runpytest_subprocess("--liteprobe-baseline=known.txt").assert_outcomes(failed=1)
