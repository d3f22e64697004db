"""`kcvqg doctor`."""

import json
from dataclasses import asdict
from itertools import chain

import typer

from kcvqg.commands.options import (
    BundleOption,
    DeviceOption,
    FactsOption,
    JsonOption,
    LlmOption,
    NoLlmOption,
    ThreadsOption,
    chosen_llm,
)


def doctor(
    as_json: JsonOption = False,
    bundle: BundleOption = None,
    facts: FactsOption = None,
    llm: LlmOption = None,
    no_llm: NoLlmOption = False,
    device: DeviceOption = "auto",
    threads: ThreadsOption = None,
) -> None:
    """Check the packages, the bundle and the devices, and say how to fix each fault."""
    from kcvqg.doctor.checkup import check_bundle
    from kcvqg.doctor.packages import check_packages

    findings = []
    for finding in chain(
        check_packages(), check_bundle(bundle, device, facts, chosen_llm(llm, no_llm), threads)
    ):
        findings.append(finding)
        if not as_json:  # at once: the checks take a while, and a crash should show how far they came
            typer.echo(f"{finding.status:8}{finding.check:21} {finding.detail}")
            if finding.fix:
                typer.echo(f"{'':30}fix: {finding.fix}")
    faults = sum(finding.status == "fault" for finding in findings)
    if as_json:
        typer.echo(json.dumps({"ok": not faults, "findings": list(map(asdict, findings))}))
    else:
        typer.echo(f"\nFaults: {faults or 'none'}")
    raise typer.Exit(1 if faults else 0)
