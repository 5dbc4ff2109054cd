"""The benchmarks that can be asked for by name. They are apart from their loader, so that `--help` answers at once."""

from typing import NamedTuple


class HubBenchmark(NamedTuple):
    title: str
    hub_id: str
    config: str | None
    split: str


HUB_BENCHMARKS = {
    "math500": HubBenchmark("MATH-500", "HuggingFaceH4/MATH-500", None, "test"),
    "minerva": HubBenchmark("Minerva Math", "math-ai/minervamath", None, "test"),
    "amc83": HubBenchmark("AMC (83 problems)", "AI-MO/aimo-validation-amc", None, "train"),
    "amc23": HubBenchmark("AMC23 (40 problems)", "math-ai/amc23", None, "test"),
    "aime24": HubBenchmark("AIME 2024", "HuggingFaceH4/aime_2024", None, "train"),
    "aime25": HubBenchmark("AIME 2025", "yentinglin/aime_2025", None, "train"),
    "olympiadbench": HubBenchmark("OlympiadBench", "Hothan/OlympiadBench", "OE_TO_maths_en_COMP", "train"),
    "gsm8k": HubBenchmark("GSM8K", "openai/gsm8k", "main", "test"),
    "mmlu": HubBenchmark("MMLU", "cais/mmlu", "all", "test"),
    "gpqa": HubBenchmark("GPQA Diamond", "Idavidrein/gpqa", "gpqa_diamond", "train"),
}
DEFAULT_BENCHMARKS = ("math500", "minerva", "amc83", "olympiadbench")  # Table 1 of the paper
