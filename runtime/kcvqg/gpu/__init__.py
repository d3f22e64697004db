"""The GPU engine, and the runners that execute its graphs."""
