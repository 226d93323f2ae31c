"""The `[llm]` section."""

from typing import Annotated

import msgspec

from finishd.config.section import Count, PositiveCount, PositiveSeconds, Section


class LlmConfig(Section, frozen=True, kw_only=True):
    enabled: bool = True
    """False keeps the LLM unused, whatever endpoint or key is found."""
    base_url: str | None = None
    """An OpenAI-compatible endpoint. Default: $NVRX_LLM_BASE_URL, or NVIDIA's if there is a key."""
    model: str | None = None
    """The LLM's name. Default: $NVRX_LLM_MODEL, else nvidia/nemotron-3-super-120b-a12b."""
    api_key_file: str | None = None
    """A file that holds the key. Default: the places where NVRx looks."""
    temperature: Annotated[float, msgspec.Meta(ge=0, le=2)] = 0.2
    """Passed to the LLM."""
    top_p: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.7
    """Passed to the LLM."""
    max_tokens: PositiveCount = 8192
    """The longest answer, reasoning included."""
    timeout_s: PositiveSeconds = 60
    """The most time for one question, retries included."""
    max_wait_s: PositiveSeconds = 120
    """How long a question may wait for its turn before it is given up."""
    concurrency: Annotated[int, msgspec.Meta(ge=1, le=64)] = 4
    """The most questions that are open at once."""
    calls_per_hour: Count = 120
    """The most requests in any hour, retries included, for each process."""
    max_excerpt_chars: Annotated[int, msgspec.Meta(ge=500, le=200_000)] = 8000
    """The most log text in one question."""
