"""Find the model's address, name and key, in our settings or where NVRx keeps them."""

import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from finishd.config.llm import LlmConfig
from finishd.config.secrets import read_secret
from finishd.errors import ConfigError

NVIDIA_URL = "https://integrate.api.nvidia.com/v1"
DEFAULT_MODEL = "nvidia/nemotron-3-super-120b-a12b"
KEY_FILES = ("~/.llm_api_key", "~/.config/nvrx/llm_api_key")


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    base_url: str
    model: str
    api_key: str | None = field(repr=False)


def find_endpoint(config: LlmConfig) -> Endpoint | None:
    """None unless an endpoint or a key was set for us. OPENAI_* variables are no consent."""
    if not config.enabled:
        return None
    base_url = config.base_url or os.environ.get("NVRX_LLM_BASE_URL")
    key = _find_key(config)
    if not base_url and not key:
        return None
    if base_url and not _is_http(base_url):
        origin = "llm.base_url" if config.base_url else "NVRX_LLM_BASE_URL"
        raise ConfigError(f"{origin}: expected a URL such as http://llm.example.org:8000/v1")
    if base_url and urlsplit(base_url).username:
        raise ConfigError("the model's URL holds a login; put the key in llm.api_key_file instead")
    if key and not (key.isascii() and key.isprintable()):
        raise ConfigError(
            "the model's API key must be one line of ASCII; check its file or variable"
        )
    model = config.model or os.environ.get("NVRX_LLM_MODEL") or DEFAULT_MODEL
    return Endpoint(base_url=base_url or NVIDIA_URL, model=model, api_key=key)


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _find_key(config: LlmConfig) -> str | None:
    if config.api_key_file:
        return read_secret(config.api_key_file, "llm.api_key_file")
    if key := os.environ.get("LLM_API_KEY", "").strip():
        return key
    if file := os.environ.get("LLM_API_KEY_FILE"):
        return read_secret(file, "LLM_API_KEY_FILE")
    for file in KEY_FILES:
        try:
            return read_secret(file, file)
        except ConfigError:
            continue
    return None
