"""What can be asked for by name. It imports nothing, so that `hyrea eval --help` answers at once."""

# The title, and the hub's id, config and split.
HUB: dict[str, tuple[str, str, str | None, str]] = {
    "math500": ("MATH-500", "HuggingFaceH4/MATH-500", None, "test"),
    "minerva": ("Minerva Math", "math-ai/minervamath", None, "test"),
    "amc83": ("AMC (83 problems)", "AI-MO/aimo-validation-amc", None, "train"),
    "amc23": ("AMC23 (40 problems)", "math-ai/amc23", None, "test"),
    "olympiadbench": ("OlympiadBench", "Hothan/OlympiadBench", "OE_TO_maths_en_COMP", "train"),
    "gsm8k": ("GSM8K", "openai/gsm8k", "main", "test"),
    "mmlu": ("MMLU", "cais/mmlu", "all", "test"),
    "gpqa": ("GPQA Diamond", "Idavidrein/gpqa", "gpqa_diamond", "train"),
}
TABLE_1 = ("math500", "minerva", "amc83", "olympiadbench")
MODES = ("hybrid", "explicit", "zeros", "placeholder", "soft")
ENGINES = ("vllm", "transformers")
