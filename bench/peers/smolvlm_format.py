"""SmolVLM as both benchmarks use it: the model, its input size and its prompt."""

from kcvqg.bundle import Source

MODEL = Source(
    name="HuggingFaceTB/SmolVLM-256M-Instruct", revision="d039ab0d4b9311b617e8ffec1d06c8464364aeb3"
)
SIZE = 512  # one tile, so one vision pass
NEW_TOKENS = 64
REQUEST = "Generate a question about the image that is related to {topic}."
# Left to start its own reply, the model mostly describes the photo or repeats the answer.
REPLY = " Here is a question about the {topic} of what is in the image:\n\n**Question:**"
