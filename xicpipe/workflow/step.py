"""A `Step`: a rule's script, and the settings, modules and external files that it depends on."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from xicpipe.provenance.fingerprint import SCRIPT_PACKAGE

type Wildcards = Mapping[str, str]
type StepSettings = Mapping[str, Any]
type KeyPath = tuple[str, ...]

# The setting that holds what selects a job's input files. It is recorded but not passed to the
# script, so that an audit detects a table that does not cover what the study now requests.
INPUT_SELECTION_KEY = "inputs"

# The base memory of a job that uses torch, a JVM, or only pandas.
TORCH_MEMORY_MB = 3000
JAVA_MEMORY_MB = 3500
TABLE_MEMORY_MB = 1500


class ResourceEstimate(NamedTuple):
    """The expected cost of one job on one CPU core."""

    seconds: float = 0
    memory_mb: float = TABLE_MEMORY_MB
    can_use_gpu: bool = False


class SettingWithDefault:
    """A step's setting, with the default that a record without that key is taken to have.

    Fields of a settings model need no wrapper, because the model declares their defaults.
    """

    def __init__(self, value: object, default: object) -> None:
        self.value = value
        self.default = default


@dataclass(frozen=True)
class Step:
    """All that the planner knows of a rule, apart from the study files that the rule declares."""

    name: str  # of the rule; stored in records
    script: str  # a module in workflow_scripts/
    # The script's keyword arguments. The keys are stored in records.
    settings: StepSettings | Callable[[Wildcards], StepSettings] = field(default_factory=dict)
    # Modules that the script imports by name, which static analysis cannot find.
    imports: Sequence[str] | Callable[[Wildcards], Sequence[str]] = ()
    # The splits whose images it reads. "{split}" means the job's shard.
    image_splits: Sequence[str] = ()
    resources: ResourceEstimate | Callable[[Wildcards], ResourceEstimate] = ResourceEstimate()  # noqa: RUF009
    threads: int = 1
    # Validates the files from outside the study, and returns them by script parameter.
    get_external_inputs: Callable[[], dict[str, Any]] = dict
    conda_package: str | None = None  # that the script needs; envs/ has a file of the same name
    # Raise it when a release changes the results by more than rounding. See docs/upgrading.md.
    result_version: int = 1
    stage: str = ""  # set by the registry

    @property
    def script_module(self) -> str:
        """The dotted name of the script."""
        return f"{SCRIPT_PACKAGE}.{self.script}"

    @property
    def is_download(self) -> bool:
        """Whether the step runs on the login node and writes to the shared downloads directory."""
        return self.name.startswith("fetch_")

    @property
    def has_checkpoint(self) -> bool:
        """Whether the step trains a model and can resume from a checkpoint."""
        return self.script == "train_model"

    @property
    def reads_data(self) -> bool:
        """Whether the step reads the data directory."""
        return bool(self.image_splits) or self.name == "prepare"

    def get_settings(self, wildcards: Wildcards) -> dict[str, Any]:
        """Return one job's settings as JSON values, as its record stores them."""
        return to_jsonable_python(_resolve(self.settings, wildcards), fallback=attrgetter("value"))

    def find_default_keys(self, wildcards: Wildcards) -> set[KeyPath]:
        """Return the path of each key in one job's settings that has its default value."""
        return set(_iter_default_keys(_resolve(self.settings, wildcards), ()))

    def list_modules(self, wildcards: Wildcards) -> list[str]:
        """Return the roots of one job's fingerprint."""
        return [self.script_module, *_resolve(self.imports, wildcards)]

    def estimate_resources(self, wildcards: Wildcards) -> ResourceEstimate:
        """Return the expected cost of one job."""
        return _resolve(self.resources, wildcards)


def select_fields(
    config: BaseModel, exclude: Collection[str] = ()
) -> dict[str, SettingWithDefault]:
    """Return a settings model's fields by their keys in the config file, each with its default."""
    return {
        field_info.alias or name: SettingWithDefault(getattr(config, name), field_info.default)
        for name, field_info in type(config).model_fields.items()
        if name not in exclude
    }


def _resolve[T](value: T | Callable[[Wildcards], T], wildcards: Wildcards) -> T:
    return value(wildcards) if callable(value) else value


def _iter_default_keys(value: object, key_path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(value, SettingWithDefault):
        if value.value == value.default:
            yield key_path
        value = value.value
    if isinstance(value, BaseModel):
        value = select_fields(value)
    if isinstance(value, Mapping):
        for key, child in value.items():
            yield from _iter_default_keys(child, (*key_path, key))
