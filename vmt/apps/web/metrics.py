"""What a server tells Prometheus."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vmt.apps.web.admission import Admission


class Metrics:
    def __init__(self, admission: Admission) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("vmt_requests", "Answered requests", ("route", "status"), registry=registry)
        seconds = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
        self.seconds = Histogram(
            "vmt_request_seconds", "Time to answer", ("route",), registry=registry, buckets=seconds
        )
        sizes = [2**power for power in range(8)]
        self.batches = Histogram("vmt_batch_size", "Requests in a batch", registry=registry, buckets=sizes)
        queue = Gauge("vmt_queue_length", "Requests that are waiting or running", registry=registry)
        queue.set_function(lambda: admission.taken)


class Counted:
    """Requests are counted by their route and not by their path, of which a client could make any number."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app, self.metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, noting)
        finally:
            route = getattr(scope.get("route"), "path", "other")
            self.metrics.requests.labels(route, status).inc()
            self.metrics.seconds.labels(route).observe(time.perf_counter() - started)
