"""A client for YARN's REST API, which works against Clew and against Hadoop."""

import time

import httpx

from tests.processes import eventually

SIZE = {"memory": 1024, "vCores": 1}


def submission(app_id, command="sleep 600", **more):
    """The body of a submission. Underscores in the keyword arguments become hyphens."""
    body = {"application-id": app_id, "am-container-spec": {"commands": {"command": command}}, "resource": SIZE}
    return body | {key.replace("_", "-"): value for key, value in more.items()}


def definition(containers=1, start=None, interpreter=1, **more):
    start = start or int(time.time() + 3600) * 1000
    stage = {"capability": SIZE, "num-containers": containers, "min-concurrency": containers, "duration": 60_000}
    requests = {"reservation-request-interpreter": interpreter, "reservation-request": [stage]}
    window = {"arrival": start, "deadline": start + 60_000}
    return window | {"reservation-name": "nightly", "reservation-requests": requests} | more


class RestClient(httpx.Client):
    """Calls with a token, or with a claimed user name."""

    def __init__(self, url, *, token=None, user=None):
        super().__init__(
            base_url=f"{url}/ws/v1/cluster",
            headers={"Accept": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {}),
            params={"user.name": user} if user else {},
            timeout=60,
            trust_env=False,
            verify=False,  # It never speaks TLS, and loading the authorities is slow.
        )

    def look(self, path, **query):
        return self.get(path, params=query)

    def new_id(self):
        return self.post("/apps/new-application").json()["application-id"]

    def new_reservation_id(self):
        return self.post("/reservation/new-reservation").json()["new-reservation"]["reservation-id"]

    def reservation(self, action, body):
        """Post a reservation request, with the root key that Hadoop 3.5 requires."""
        root = "submission" if action == "submit" else action
        return self.post(f"/reservation/{action}", json={f"reservation-{root}-context": body})

    def submit(self, command="sleep 600", **more):
        app_id = self.new_id()
        reply = self.post("/apps", json=submission(app_id, command, **more))
        assert reply.status_code == 202, reply.text
        return app_id

    def app(self, app_id):
        return self.get(f"/apps/{app_id}").json()["app"]

    def ids(self, **filters):
        return [app["id"] for app in self.look("/apps", **filters).json()["apps"].get("app", [])]

    def kill(self, app_id):
        return self.put(f"/apps/{app_id}/state", json={"state": "KILLED"})

    def ended(self, app_id):
        eventually(lambda: self.app(app_id)["state"] in ("FINISHED", "FAILED", "KILLED"))
        return self.app(app_id)

    def launched(self, app_id):
        """Wait until the master's process has started, and return its attempt."""

        def attempt():
            attempts = self.get(f"/apps/{app_id}/appattempts").json()["appAttempts"].get("appAttempt", [])
            return next((each for each in attempts if each["appAttemptState"] == "LAUNCHED"), None)

        return eventually(attempt)
