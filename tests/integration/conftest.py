import pytest


@pytest.fixture(scope="package")
def local_ray():
    """One embedded Ray for all of a worker's runs."""
    from raycap.execution.cluster import ray_session

    with ray_session(None):
        yield
