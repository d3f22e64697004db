"""The HTTP server behind `kcvqg serve`. It needs the `serve` extra."""
