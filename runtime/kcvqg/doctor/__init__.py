"""The checks behind `kcvqg doctor`."""
