"""Prometheus metrics. Those of jobs and workers are read from the database, so any one server reports them all."""

import time
from collections import Counter as Tally
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import select
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kernelgate_app.api.context import Service
from kernelgate_app.store import jobs, workers
from kernelgate_app.store.models import Total, now

_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"}


def make_registry(service: Service) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_ServiceMetrics(service))
    ProcessCollector(registry=registry)
    return registry


class RequestMetrics:
    """Labels are the routes' templates, so that no request can add one."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app, labels = app, ["method", "route"]
        self._count = Counter("kernelgate_http_requests", "Requests answered", [*labels, "status"], registry=registry)
        self._time = Histogram("kernelgate_http_request_seconds", "Time to the first byte", labels, registry=registry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, answered = time.perf_counter(), False

        def count(status: int) -> None:
            method = scope["method"] if scope["method"] in _METHODS else "other"
            route = getattr(scope.get("route"), "path", "other")
            self._count.labels(method, route, status).inc()
            self._time.labels(method, route).observe(time.perf_counter() - started)

        async def counting(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                count(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, counting)
        except Exception:
            if scope["type"] == "http" and not answered:
                count(500)  # that answer is sent from further out
            raise


class _ServiceMetrics(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        service = self._service
        yield GaugeMetricFamily("kernelgate_waiting_requests", "Held open by this server", len(service.watcher))
        yield GaugeMetricFamily("kernelgate_broker_up", "Whether the broker answers", service.waker.broker_answers())
        yield from self._stored()

    def _stored(self) -> Iterator[Metric]:
        with self._service.reading() as session:
            queues, alive, totals = jobs.queues(session), workers.live(session), session.scalars(select(Total)).all()
        depth = GaugeMetricFamily("kernelgate_submissions", "Unfinished submissions", labels=["hardware", "status"])
        age = GaugeMetricFamily("kernelgate_oldest_queued_seconds", "The longest wait so far", labels=["hardware"])
        for queue in queues:
            hardware, oldest = queue.hardware or "", queue.oldest_queued_at
            depth.add_metric([hardware, "queued"], queue.queued)
            depth.add_metric([hardware, "running"], queue.running)
            age.add_metric([hardware], max(0.0, (now() - oldest).total_seconds()) if oldest else 0.0)
        fleet = GaugeMetricFamily("kernelgate_workers", "Live workers", labels=["hardware"])
        for hardware, count in Tally(worker.hardware for worker in alive).items():
            fleet.add_metric([hardware], count)
        reports = CounterMetricFamily("kernelgate_reports", "Reports stored", labels=["hardware", "verdict"])
        judging = CounterMetricFamily("kernelgate_judging_seconds", "Time they took", labels=["hardware", "verdict"])
        for total in totals:
            reports.add_metric([total.hardware, total.verdict], total.reports)
            judging.add_metric([total.hardware, total.verdict], total.judging_s)
        yield from (depth, age, fleet, reports, judging)
