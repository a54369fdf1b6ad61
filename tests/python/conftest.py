"""Fixtures that several test files use."""

import pytest


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    """An empty working folder, which also takes whatever servesim caches."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return tmp_path


@pytest.fixture(scope="session")
def tokenizer():
    """The folder of a small real tokenizer, from Hugging Face."""
    hub = pytest.importorskip("huggingface_hub")
    files = ["config.json", "tokenizer.json", "tokenizer_config.json"]
    return hub.snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
