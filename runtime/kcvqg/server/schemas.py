"""The parameters and results of the routes, as OpenAPI describes them."""

from typing import Annotated, Any, get_type_hints

from pydantic import AfterValidator, BaseModel, Field, create_model

from kcvqg import Question, Triplet
from kcvqg.variety import MAX_COUNT


def _decoded(text: str) -> str:
    if "\N{REPLACEMENT CHARACTER}" in text:
        raise ValueError("percent-encode it as UTF-8")
    return text


Text = Annotated[str, AfterValidator(_decoded)]


class AskQuery(BaseModel, extra="forbid"):
    topic: Text = Field(description="What to ask about, such as 'history'.")
    type: Text | None = Field(None, description="The question's first word.")
    answer: Text | None = Field(None, description="The answer that the question should have.")


class SuggestQuery(AskQuery):
    count: int = Field(3, ge=1, le=MAX_COUNT, description="The most questions to return.")


class ParseQuery(BaseModel, extra="forbid"):
    question: Text = Field(description="Such as 'What is the tray used for?'.")


class Health(BaseModel):
    status: str
    device: str


class Problem(BaseModel):
    detail: str = Field(description="The cause and the next step.")


def _model(record: type, **replaced: Any) -> type[BaseModel]:
    return create_model(record.__name__, **(get_type_hints(record) | replaced))


QuestionBody: Any = _model(Question, attention=list[list[float]])
TripletBody = _model(Triplet)

PHOTO: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "description": "The bytes of an image file.",
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}
PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": Problem, "description": description}
    for status, description in {
        401: "The token is missing or wrong",
        403: "A foreign Host or Origin header",
        408: "The upload took too long",
        413: "The upload is too large",
        415: "The body is a form or JSON",
        422: "A bad photo or parameter",
        500: "The server failed",
        503: "The queue is full",
    }.items()
}
