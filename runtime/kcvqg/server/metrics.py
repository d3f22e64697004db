"""What /metrics reports."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

ROUTES = ("/ask", "/suggest", "/parse", "/health", "/metrics")
BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self, held: Callable[[], int]) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Gauge("kcvqg_queue", "Requests uploading, waiting or running", registry=registry).set_function(held)
        self._requests = Counter("kcvqg_requests", "Responses", ("route", "status"), registry=registry)
        self._seconds = Histogram(
            "kcvqg_request_seconds", "Time to a 200 response", ("route",), registry=registry, buckets=BUCKETS
        )

    def record(self, path: str, status: int, seconds: float) -> None:
        route = path if path in ROUTES else "other"  # a path is the client's text
        self._requests.labels(route, status).inc()
        if status == 200:
            self._seconds.labels(route).observe(seconds)
