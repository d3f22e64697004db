from dataclasses import asdict


def outcome(question):
    """All of a Question but its timings, exactly, in a form that compares."""
    return asdict(question) | {"attention": question.attention.tobytes(), "timings": None}
