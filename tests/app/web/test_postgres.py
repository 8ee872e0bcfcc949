from fastapi.testclient import TestClient

from kernelgate_app.config import ServiceSettings
from kernelgate_app.server import create_app
from kernelgate_app.web import sessions
from tests.app.web.samples import REFERENCE
from tests.support.servers import TOKEN


def test_sessions_and_pages_work_on_postgresql(postgres_url, tmp_path, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_PER_TOKEN", 1)
    app = create_app(ServiceSettings(data_dir=tmp_path, database_url=postgres_url), TOKEN)
    with TestClient(app, headers={"Authorization": f"Bearer {TOKEN}"}) as script:
        script.post("/register", data={"name": "double", "code": REFERENCE.decode()})
        queued = script.post("/submit", data={"reference": "double", "code": "x = 1"}).url.path
        first, second = TestClient(app), TestClient(app)
        for browser in (first, second):
            assert browser.get("/signin", params={"token": TOKEN}).status_code == 200
        assert first.get("/").status_code == 401
        for path in (queued, "/submissions", "/references/double", "/references/double/badge.svg", "/tokens"):
            assert second.get(path).status_code == 200, path
        for path in ("/references/%00", "/submissions?reference=%00", "/submissions?user=%00", "/compare?id=%00&id=1"):
            assert second.get(path).status_code == 404, path
