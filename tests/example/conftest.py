import pytest

from tests.example.demo import Demo


@pytest.fixture
def start_demo(project, tmp_path):
    """Return a function that starts the demo. Whatever is left of it is killed afterwards."""
    demos = []

    def start(**options):
        demos.append(Demo(project, tmp_path / f"demo-{len(demos)}", **options))
        return demos[-1]

    yield start
    for demo in demos:
        demo.kill()
