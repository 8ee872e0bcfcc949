"""A stand-in for the few routes of GitLab's API that a merge request's note needs."""

from tests.app.gate.loopback import Forge, Reply

TOKEN, ME = "glpat-of-the-tests", 9
_REQUEST = "/projects/3/merge_requests/12"


class GitLab(Forge):
    routes = (
        ("GET /user", "_user"),
        (f"GET {_REQUEST}", "_merge_request"),
        (f"GET {_REQUEST}/notes", "_list"),
        (f"POST {_REQUEST}/notes", "_create"),
        (rf"PUT {_REQUEST}/notes/(\d+)", "_modify"),
    )

    def __init__(self, head):
        super().__init__()
        self.head, self.notes = head, []

    def add(self, author, body):
        self.notes.append({"id": len(self.notes), "body": body, "author": {"id": author}})
        return self.notes[-1]

    def admit(self, request):
        if request.token != TOKEN:
            raise Reply(401, {"message": "401 Unauthorized"})
        if request.body and (request.body.keys() != {"body"} or len(request.body["body"]) > 1_000_000):
            self.violate("a note takes a body of at most 1,000,000 characters", 400)

    def _user(self, request):
        return {"id": ME}

    def _merge_request(self, request):
        return {"iid": 12, "sha": self.head}

    def _list(self, request):
        return Reply(200, *self.page(request, self.notes[::-1]))

    def _create(self, request):
        return Reply(201, self.add(ME, request.body["body"]))

    def _modify(self, request, note_id):
        if self.notes[int(note_id)]["author"]["id"] != ME:
            self.violate("that note is someone else's", 403)
        self.notes[int(note_id)].update(request.body)
        return self.notes[int(note_id)]
