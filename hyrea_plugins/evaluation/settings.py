"""How responses are generated, with the defaults of the commands' options.

The fields' names are keys in a run's summary.json. Those of `Settings` and `SoftThinkingSettings` also go into the hash
that names its folder, so a field that is added or renamed keeps every stored run from being resumed.
"""

from dataclasses import dataclass

MODES = ("hybrid", "explicit", "zeros", "placeholder", "soft")
ENGINES = ("vllm", "transformers")
THINKING_MAX_TOKENS = 32768  # the default limit for a model that thinks in tags, if its context is that long
SAMPLES_TEMPERATURE = 0.6  # the default with several samples of each problem


@dataclass(frozen=True)
class SoftThinkingSettings:
    top_n: int = 10  # how many tokens are mixed
    entropy: float = 0.01  # Cold Stop ends the thinking once the entropy has stayed below this...
    steps: int = 256  # ...for this many steps in a row


@dataclass(frozen=True)
class Settings:
    """The options that decide the responses. Results of different settings are never mixed."""

    engine: str
    dtype: str
    mode: str = "hybrid"
    max_tokens: int = 2048
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0
    soft: SoftThinkingSettings | None = None  # only in the mode `soft`


@dataclass(frozen=True)
class Resources:
    """The options that decide the speed. They change the responses by rounding at most."""

    tensor_parallel_size: int = 1
    gpu_memory_utilization: float = 0.9
    batch_size: int | None = None
