import pytest


@pytest.fixture(autouse=True)
def no_ray_and_no_download(monkeypatch):
    def refuse(*_, **__):
        pytest.fail("this test belongs in tests/integration")

    monkeypatch.setattr("raycap.execution.cluster._start_embedded", refuse)
    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
