"""Look at a photo and ask a question about it, on any topic, offline."""

from kcvqg.errors import KcvqgError
from kcvqg.generator import QuestionGenerator
from kcvqg.records import Candidate, Question, Request, Scene
from kcvqg.triplets import Triplet

__all__ = ["Candidate", "KcvqgError", "Question", "QuestionGenerator", "Request", "Scene", "Triplet"]
