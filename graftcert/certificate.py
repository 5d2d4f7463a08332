"""The `.gcert` file and its sections. `gcert.schema.json` checks them.

A section is built up step by step, so no key is required here. Those with the key `pass`, which
is a keyword, have no class statement.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, TypedDict

from graftcore.contracts import Claim
from graftcore.errors import GraftError
from graftio import files
from graftio.formats.schemas import require_valid
from graftio.formats.sections import InstructionClaim, Recipe
from graftio.models.vocabulary import Chat

CERTIFICATE_VERSION = "0.4"
MAX_CERTIFICATE_BYTES = 64 * 2**20
Json = dict[str, Any]  # a part that is only written, and compared as a whole
_Judged = TypedDict("_Judged", {"pass": bool}, total=False)


class Binding(TypedDict):
    format: str
    dtype: str
    quantisation: str | None
    context: int
    files: dict[str, str]
    tensors: dict[str, str]


class CheckedBase(TypedDict):
    checked_against: str | None  # None if no copy of the base could be had
    revision: str | None  # its commit on the hub


class StatedSettings(TypedDict, total=False):
    samples: int
    answer_tokens: int
    dtypes: list[str]
    user_suite: list[ProbeRow] | None
    full: bool
    server: bool


class AnswerRow(TypedDict):
    messages: Chat | str
    expected: str
    said: str
    right: bool


class Rate(_Judged, total=False):
    """Of a likeness: how many of its cases are `right`, or which strays `fired`."""

    cases: int
    right: int
    fired: list[str]
    ci95: list[float]
    bound: float


class LikenessRates(TypedDict):
    hits: dict[str, Rate]  # by where the wordings come from
    strays: Rate


class TestResults(TypedDict):
    cases: int
    failed: list[str]


class OtherQuestions(_Judged, total=False):
    claim: str
    bound: float
    cases: int
    unchanged: int
    rounded: int  # those that the base itself answers otherwise in float32


class ProgramContract(Claim, _Judged, total=False):
    measured: float | None
    cases: int
    right: int
    wrong_numbers: int
    ci95: list[float]
    rests_on: str
    holds_in: list[str]
    by_dtype: dict[str, dict[str, int]]
    comparators: dict[str, dict[str, int]]
    answers: list[AnswerRow]
    tests: TestResults
    likeness: LikenessRates
    other_questions: OtherQuestions


class InstructionContract(InstructionClaim, _Judged):
    program: str
    measured: float | None


class ContractSection(TypedDict):
    program: ProgramContract  # the only one, or one over all
    programs: dict[str, ProgramContract]
    instructions: list[InstructionContract]


class ProbeRow(TypedDict, total=False):
    # The probe, as a suite has it.
    id: str
    kind: str
    messages: Chat
    text: str
    answer: str
    expect: str
    # What came of it.
    rests_on: str
    kl: float
    kl_any_position: float
    positions: int
    lead: float | None
    flipped: bool
    changed: bool
    base_answer: str | None
    linked_answer: str


class Sample(TypedDict):
    """Prompts on which the core is silent, through the whole model."""

    dtype: str
    probes: list[str]
    largest_kl: float | None  # None on a server, which has no base beside it
    bound: float | None
    agrees: bool


class SideEffects(_Judged, total=False):
    sample: Sample
    rests_on: str
    answered_by_meaning: list[str]
    suite: str
    suite_reference_sha256: str
    rule: str
    measured_at: str
    left_out_as_in_scope: list[str]
    probes: list[ProbeRow]
    # These follow from the rows.
    count: int
    max_kl: float
    confident_flips: int
    near_tie_flips: int
    mc_accuracy: dict[str, float] | None
    strict_rule_pass: bool
    positions: int
    max_kl_any_position: float
    changed_answers: int


class LinkRecipe(TypedDict):
    programs: dict[str, Recipe]
    priority: list[str]
    linker: str


class Reproduction(TypedDict, total=False):
    recipe: LinkRecipe
    needs: list[str]  # the other versions of graft that built a part of the model
    rebuilt_sha256: str | None
    match: bool


class Certificate(TypedDict, total=False):
    graft_cert_version: str
    settings: StatedSettings
    base: CheckedBase
    doubts: list[str]  # what it does not vouch for, whatever its level
    binding: Binding
    link_map: str
    # G0
    program: str
    source: dict[str, str]
    edit_id: str
    target: Json
    delta: Json
    resources: Json
    undo: Json
    # G1 to G3
    contracts: ContractSection
    proof: Json
    side_effects: SideEffects
    reproduction: Reproduction
    conformance: Json  # a flag for each level, and the `level`
    environment: dict[str, str]


def read_certificate(path: str | Path) -> Certificate:
    name = files.display_name(path)
    if Path(path).suffix.lower() in (".gdelta", ".gguf", ".overlay"):
        raise GraftError("this is not a certificate", name, "name the .gcert that `run` wrote")
    certificate: Certificate = files.parse_json(files.read_text(path, MAX_CERTIFICATE_BYTES), name)
    require_valid(certificate, "gcert", name, "write it again with `graftcert run`")
    return certificate
