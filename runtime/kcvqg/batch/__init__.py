"""The job behind `kcvqg batch`."""
