import secrets

import pytest

from tests.support.desk import code, open_desk
from tests.support.servers import new_database, serving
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


@pytest.fixture(scope="session", params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def shared_desk(request, tmp_path_factory):
    url = new_database(request.getfixturevalue("postgres")) if request.param == "postgresql" else None
    with open_desk(tmp_path_factory.mktemp("desk"), database_url=url, max_upload_mb=1) as desk:
        yield desk


@pytest.fixture
def desk(shared_desk):
    """A server on each database, with an empty queue and the usual settings."""
    settings = shared_desk.service.settings
    usual = settings.model_dump()
    yield shared_desk
    for name, value in usual.items():
        setattr(settings, name, value)
    shared_desk.clear_queue()


@pytest.fixture
def ref(desk):
    """The name of a new reference."""
    return desk.admin.register(f"ref-{secrets.token_hex(4)}", code()).name
