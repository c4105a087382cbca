import signal

import pytest

from workbench.results.analysis.failures import explain_exit, one_line

CPP = "/onnxruntime_src/onnxruntime/core/providers/cpu/math/element_wise_ops.h:560 void onnxruntime::Append(ptrdiff_t, ptrdiff_t) "  # noqa: E501
NODE = "/_original_module/encoder/layer.0/Add"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            f"RuntimeError: Error in backward pass execution: Non-zero status code returned while running Add node. "
            f"Name:'{NODE}' Status Message: {CPP}axis == 1 was false. 3 by 4\n" + "frame\n" * 200,
            "ORT failed to run Add in module 'encoder.layer.0': axis == 1 was false. 3 by 4",
        ),
        (
            f"RuntimeError: [ONNXRuntimeError] : 9 : NOT_IMPLEMENTED : Could not find an implementation for Add(14) "
            f"node with name '{NODE}'",
            "ORT has no kernel for Add in module 'encoder.layer.0' on this device with these types.",
        ),
        (f"RuntimeError: {CPP}shapes differ", "RuntimeError: shapes differ"),
        ("Export failed:\nTraceback (most recent call last):\n  File 'm.py'\nKeyError: 'x'\n", "KeyError: 'x'"),
    ],
)
def test_pages_of_errors_become_one_line(message, expected):
    assert one_line(message) == expected


def test_a_kill_is_read_as_want_of_memory():
    assert explain_exit(-signal.SIGKILL, "")[0] == "out_of_memory"
    assert explain_exit(-signal.SIGABRT, "terminate called: std::bad_alloc")[0] == "out_of_memory"
    assert explain_exit(-signal.SIGABRT, "") == ("failed", "The worker crashed with SIGABRT (Aborted).")
