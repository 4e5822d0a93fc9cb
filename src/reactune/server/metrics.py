"""What Prometheus scrapes. No label holds a caller's text, so their number is bounded and nothing leaks."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reactune.cascade.experiment import Standing
from reactune.core.records import FINISH, Step, Usage
from reactune.providers.raw_chat import Json

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
_CONFIDENCES = (0, 0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99, 1)


@dataclass(eq=False)
class _Experiment(Collector):
    by_agent: dict[str, Standing] = field(default_factory=dict)

    def collect(self) -> Iterator[Metric]:
        gauges: dict[str, Metric] = {}
        for agent, standing in self.by_agent.items():
            for name, meaning, labels, value in self._samples(standing):
                gauge = gauges.setdefault(name, GaugeMetricFamily(f"reactune_{name}", meaning))
                gauge.add_sample(gauge.name, labels | ({"agent": agent} if agent else {}), value)
        yield from gauges.values()

    def _samples(self, now: Standing) -> Iterator[tuple[str, str, dict[str, str], float]]:
        figures = (
            ("loss_bound", "The most success that the trial loses, as a share of the control group's.", now.loss_bound),
            ("trial_share", "The share of new conversations in which unproven routes are open.", now.trial_share),
            ("only_reads", "1 once outcomes have closed all routes but reads outside the trial.", now.only_reads),
            ("calls_saved_share", "Of the teacher's calls, by the control group.", now.calls_saved),
            ("bill_saved_share", "Of the teacher's bill, by the control group.", now.bill_saved),
            ("money_saved", "In the currency of the prices.", now.money_saved),
        )
        for name, meaning, value in figures:
            if value is not None:
                yield name, meaning, {}, value
        by_group = (
            ("conversations", "Those that have been assigned.", now.conversations),
            ("outcomes", "The latest conversations that have one.", {name: one.n for name, one in now.success.items()}),
            ("success_rate", "Of those.", {name: one.rate for name, one in now.success.items()}),
        )
        for name, meaning, values in by_group:
            for group, value in values.items():
                yield name, meaning, {"group": group}, value


class Metrics:
    def __init__(self) -> None:
        self.registry, self._tools, self._experiments = CollectorRegistry(), {FINISH}, _Experiment()
        self.registry.register(self._experiments)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, namespace="reactune", registry=self.registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(name, meaning, namespace="reactune", registry=self.registry, buckets=buckets)

        self._requests = counter("requests", "POST requests of the API, by status.", "status")
        self._seconds = histogram("request_seconds", "The time to answer them.", _SECONDS)
        self._steps = counter("steps", "Turns, by who took them and their tool.", "author", "tool")
        self._handed_over = counter("handovers", "Turns that a cascade gave to the teacher.", "reason")
        self._other_jobs = counter("other_jobs", "Requests that were not the student's job.", "cause")
        self._compared = counter(
            "compared_steps", "The teacher's turns, by whether the student agreed.", "tool", "agrees"
        )
        self._confidence = histogram("confidence", "How sure the student was.", _CONFIDENCES)
        self._tokens = counter("tokens", "Those of models that run here or that the run pays for.", "author")
        self.not_shadowed = counter("not_shadowed", "Turns on which a shadow gave no step.")

    def add_tools(self, names: Iterable[str]) -> None:
        self._tools.update(names)

    def text(self, standings: dict[str, Standing]) -> bytes:
        """With each agent's experiment as it now stands."""
        self._experiments.by_agent = standings
        return generate_latest(self.registry)

    def watch_recorder(self, health: Callable[[], Json]) -> None:
        meanings = {
            "recorded": "Requests that this server has put in the store.",
            "not_recorded": "Requests that it answered, and could not record.",
            "waiting": "Changes that wait in its memory for the store.",
        }
        for name, meaning in meanings.items():
            gauge = Gauge(name, meaning, namespace="reactune", registry=self.registry)
            gauge.set_function(partial(lambda name: float(health()[name]), name))

    def _tool(self, step: Step) -> str:
        return str(step.tool) if step.tool in self._tools else "other"

    def count_step(self, step: Step) -> None:
        self._steps.labels(step.author, self._tool(step)).inc()

    def count_confidence(self, step: Step) -> None:
        if step.confidence is not None:
            self._confidence.observe(step.confidence)

    def count_handover(self, reason: str) -> None:
        self._handed_over.labels(reason).inc()

    def count_other_job(self, cause: str) -> None:
        self._other_jobs.labels(cause).inc()

    def count_comparison(self, teachers: Step, *, agrees: bool) -> None:
        self._compared.labels(self._tool(teachers), str(agrees).lower()).inc()

    def count_tokens(self, author: str, usage: Usage) -> None:
        self._tokens.labels(author).inc(usage.total)

    def around(self, app: ASGIApp) -> ASGIApp:
        """It stands outside the guard, so that refusals count too."""

        async def counted(scope: Scope, receive: Receive, send: Send) -> None:
            async def noting(message: Message) -> None:
                if message["type"] == "http.response.start":
                    self._requests.labels(message["status"]).inc()
                await send(message)

            began, is_api = time.perf_counter(), scope.get("method") == "POST" and not scope["path"].startswith("/api/")
            await app(scope, receive, noting if is_api else send)
            if is_api:
                self._seconds.observe(time.perf_counter() - began)

        return counted
