"""The options with which `ask`, `batch` and `serve` load their generator."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from inspect import Signature, signature
from typing import Any

from kcvqg.commands.options import (
    BundleOption,
    DeviceOption,
    FactsOption,
    KnowledgeOption,
    LlmOption,
    NoLlmOption,
    PersonalOption,
    ThreadsOption,
    chosen_llm,
)
from kcvqg.generator import QuestionGenerator


@dataclass(frozen=True)
class Loader:
    bundle: BundleOption = None
    knowledge: KnowledgeOption = "objects"
    facts: FactsOption = None
    llm: LlmOption = None
    no_llm: NoLlmOption = False
    allow_personal: PersonalOption = False
    device: DeviceOption = "auto"
    threads: ThreadsOption = None

    def __post_init__(self) -> None:
        chosen_llm(self.llm, self.no_llm)  # refuses both, before any work

    def load(self) -> QuestionGenerator:
        return QuestionGenerator.load(
            self.bundle,
            device=self.device,
            knowledge=self.knowledge,
            facts=self.facts,
            llm=chosen_llm(self.llm, self.no_llm),
            threads=self.threads,
            allow_personal=self.allow_personal,
        )


def with_loader(command: Callable[..., None]) -> Callable[..., None]:
    """Typer sees a Loader's fields in place of the command's first parameter, which gets them as one."""
    shared, (_, *own) = signature(Loader).parameters, signature(command).parameters.values()

    @wraps(command)
    def run(**options: Any) -> None:
        command(Loader(**{name: options.pop(name) for name in shared}), **options)

    vars(run)["__signature__"] = Signature([*own, *shared.values()])
    return run
