import pytest

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import Spec, find_spec


def test_format_1_opens():
    key = {"format_version": 1, "start_id": 7, "latent_id": 8, "end_id": 9, "latents_per_span": 2}
    assert find_spec({"hyrea": key}) == Spec(7, 8, 9, 2)
    assert Spec(7, 8, 9, 2).to_key() == key


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ({"format_version": 3}, "newer"),
        ({"format_version": 1, "start_id": 1}, "latent_id"),
        (True, "format_version"),
        ({**Spec(1, 2, 3).to_key(), "end_id": 2}, "different"),
        ({**Spec(1, 2, 3).to_key(), "latents_per_span": 0}, "at least 1"),
    ],
)
def test_a_bad_key_is_refused(key, cause):
    with pytest.raises(HyReaError, match=cause):
        find_spec({"hyrea": key})


def test_spans_with_no_text_between_them_are_one_switch():
    spec = Spec(7, 8, 9)
    word = 1
    assert spec.count_switches([*spec.span, *spec.span, word, *spec.span, word, spec.start_id]) == 3
