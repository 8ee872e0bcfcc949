import pytest

from tests.support.servers import serving
from tests.support.snippets import DOUBLE


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """One embedded service, with `double` registered, started in a folder whose files must not be imported."""
    folder = tmp_path_factory.mktemp("service")
    for name in ("app.py", "worker.py", "migrations.py", "celery.py", "torch.py", "kernelgate_worker.py"):
        (folder / name).write_text("raise SystemExit('the wrong module was imported')")
    (folder / "double.py").write_text("import torch\n" + DOUBLE)
    with serving(folder, timeout=8, max_upload_mb=1) as service:
        service.folder = folder
        service.client.register("double", folder / "double.py")
        yield service
