"""What the choice of a device comes to."""

from functools import lru_cache

from workbench import doctor
from workbench.errors import InputError
from workbench.ui.forms.fields import in_form_words


@lru_cache(maxsize=32)
def device_for(requested: str) -> tuple[str, str]:
    """The device that decides which switches are available, and why it is that one."""
    if requested == "ort":
        return "cpu", "Experimental: tensors live in ONNX Runtime, and eager runs there operator by operator."
    try:
        device, reason = doctor.choose_device(requested)
    except InputError as error:
        return requested, in_form_words(str(error))
    return device, "" if requested == "cpu" else in_form_words(reason)


@lru_cache(maxsize=32)
def ort_problem(device: str) -> str:
    """Why no `ort` variant can run on a device that `device_for` named, or nothing."""
    return in_form_words(doctor.ort_refusal("ORT", device))
