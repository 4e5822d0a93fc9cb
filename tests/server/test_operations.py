"""What an operator relies on: replicas, new students, and an app that goes on whatever fails."""

import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

import reactune
from reactune.server import loading
from reactune.store.folder import RunFolder
from tests.cascade.test_cascade import metrics
from tests.cascade.test_routes import calibrated, converse, logged, models, run, study  # noqa: F401
from tests.server.proxy.test_record import provider, recording, reply, say  # noqa: F401
from tests.servers import health, serving
from tests.support import completion, rated, read_lines, stored_rows, wait_until, write_lines

pytestmark = pytest.mark.slow


def post_verdict(url, name, success=True):
    return httpx2.post(f"{url}/v1/feedback", json={"id": name, "success": success})


def authors(url, order=2001):
    with httpx2.Client(base_url=url) as client:
        return converse(client, order)[0]


def test_two_recorders_start_while_the_folder_is_busy_and_share_a_conversation(provider, tmp_path, either_store):
    run, printed = tmp_path / "run", []
    provider.replies = [reply("Hello.", "r1"), reply("Fine.", "r2")]
    with (
        recording(provider.url, run) as first,
        RunFolder(run).locked(),
        recording(provider.url, run, printed=printed) as second,
    ):
        say(first, "Hi")
        say(second, "Hi", "Hello.", "How are you?")
        assert [post_verdict(second, name).status_code for name in ("r1", "r3")] == [200, 404]
    assert "is imported by the next" in " ".join(printed)
    assert [(one["answer"], one["success"]) for one in read_lines(run / "episodes.jsonl")] == [("Fine.", True)]


def test_what_is_answered_while_the_disk_is_full_is_recorded_afterwards(provider, tmp_path):
    provider.replies, processes = [reply(f"Answer {n}", f"r{n}") for n in range(3)], []
    with recording(provider.url, tmp_path / "run", processes=processes) as url:
        say(url, "Question 0")
        limits = resource.prlimit(processes[0].pid, resource.RLIMIT_FSIZE)
        resource.prlimit(processes[0].pid, resource.RLIMIT_FSIZE, (1000, limits[1]))
        assert say(url, "Question 1").is_success and post_verdict(url, "r1").status_code == 202
        assert health(url) == {"status": "degraded", "store": "down", "recorded": 1, "not_recorded": 0, "waiting": 2}
        resource.prlimit(processes[0].pid, resource.RLIMIT_FSIZE, limits)
        wait_until(lambda: health(url)["store"] == "up")
        # A replica that starts now cannot know whether another still has something waiting.
        with recording(provider.url, tmp_path / "run") as other:
            assert post_verdict(other, "r2", success=False).status_code == 202
            say(url, "Question 2")
            wait_until(lambda: 0 in [one.reward for one in stored_rows(tmp_path / "run", "conversations")])
    assert [one["success"] for one in read_lines(tmp_path / "run" / "episodes.jsonl")] == [None, True, False]


def test_replicas_share_each_conversations_group_and_the_bound(run, either_store):
    settings = {"cascade.control_share": 0.4}
    with serving(run, settings, mode="cascade") as first, serving(run, settings, mode="cascade") as second:
        authors(first), authors(second)  # the provider vouches for the key to each

        class Alternating:
            def __init__(self):
                self.urls = [first, second]

            def post(self, path, **options):
                self.urls.reverse()
                return httpx2.post(self.urls[0] + path, **options)

        seen = []
        for order in range(2001, 2061, 2):
            said, name = converse(Alternating(), order)
            post_verdict((first, second)[order % 3 == 0], name)
            seen.append(said)
        assert {(one[0] == "control group", one[1] == "control group") for one in seen} == {
            (True, True),
            (False, False),
        }
        gauges = [
            {
                key: value
                for key, value in metrics(url).items()
                if key[0].endswith(("bound", "outcomes", "conversations"))
            }
            for url in (first, second)
        ]
    assert gauges[0] == gauges[1]
    assert gauges[0]["reactune_outcomes", "control"] + gauges[0]["reactune_outcomes", "cascade"] == 30


def test_the_provider_answers_while_the_database_is_down_and_nothing_is_lost(run, postgresql):
    postgresql.stop()
    with serving(run, mode="cascade") as url:
        try:
            assert authors(url, 2001) == ["the store is down"] * 2 and health(url)["status"] == "degraded"
        finally:
            postgresql.start()
        wait_until(lambda: health(url)["store"] == "up")
        assert authors(url, 2003) and authors(url, 2005) == ["student", "closed route"]
        assert (health(url)["recorded"], health(url)["not_recorded"]) == (6, 0)
    assert len(stored_rows(run, "conversations")) == 3


def test_the_provider_answers_while_the_student_loads_or_cannot(run, monkeypatch):
    open_model, go_on, faults = loading._open_model, threading.Event(), [RuntimeError("out of memory")]

    def slowly(*given):
        go_on.wait(60)
        if faults:
            raise faults[0]
        return open_model(*given)

    monkeypatch.setattr(loading, "_open_model", slowly)
    with serving(run, mode="cascade", waits=False) as url:
        assert (authors(url), health(url)["student"]) == (["no student is loaded"] * 2, "loading")
        go_on.set()
        wait_until(lambda: health(url)["student"] == "failed")
        assert (authors(url), health(url)["status"]) == (["no student is loaded"] * 2, "degraded")
        faults.clear()
        wait_until(lambda: health(url)["student"] == "ready")
        assert authors(url) and authors(url)[0] == "student"


def test_a_promotion_and_a_rollback_fail_no_request_and_bring_their_own_gates(run, models, tmp_path):
    def keep_asking():
        seen = []
        with httpx2.Client(base_url=url) as client:
            while not done.wait(0.2):
                seen.append(converse(client, 2001 + 2 * len(seen)))
        return seen

    done = threading.Event()
    with serving(run, mode="cascade") as url, ThreadPoolExecutor() as app:
        authors(url)
        asking = app.submit(keep_asking)
        try:
            # A student whose reads are all wrong, and whose log makes the limits others.
            longer = logged(1001)
            longer["messages"][1:1] = longer["messages"][1:3] * 9
            reactune.import_log(write_lines(tmp_path / "log.jsonl", [longer]), out=run, quiet=True)
            reactune.train(run, settings={"train.epochs": 0.2}, quiet=True)
            models[1].script(rated(completion("Action: track[1]"), 0.9))
            reactune.compare(run, arms=["cascade"], quiet=True)
            models[1].respond = study
            wait_until(lambda: health(url)["version"] == 2)
            assert authors(url)[0] == "closed route"
            assert reactune.rollback(run, quiet=True) == 1
            wait_until(lambda: health(url)["version"] == 1)
            assert authors(url)[0] == "student"
        finally:
            done.set()
        assert len(asking.result()) > 3
