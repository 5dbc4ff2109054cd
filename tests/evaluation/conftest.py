import pytest

from hyrea_plugins.evaluation.transformers_engine import TransformersEngine


@pytest.fixture
def request_counts(monkeypatch):
    """How many requests each call of the engine got, apart from the check for NaN."""
    counts = []
    original = TransformersEngine.generate

    def counting_generate(engine, requests, settings):
        if requests[0].max_tokens > 1:
            counts.append(len(requests))
        return original(engine, requests, settings)

    monkeypatch.setattr(TransformersEngine, "generate", counting_generate)
    return counts
