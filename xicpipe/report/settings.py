"""Settings of the report."""

from dataclasses import dataclass, field

from pydantic import Field

from xicpipe.base_config import BaseConfig


class ReportConfig(BaseConfig):
    """The `report` section of the settings."""

    photos: int = Field(default=24, ge=1, le=200)
    """The explorer shows this many test images, starting from the first."""


@dataclass(frozen=True)
class StudySummary:
    """The facts about a study that its report states and that no table contains.

    The field names are stored in the record of `write_report`, under the setting `subject`.
    """

    study: str
    data: str
    """The value of `data.name`."""
    model: str
    """Either "ada_lstm" or the name of a custom captioner class."""
    regions: str
    """The source of the regions, as a noun phrase."""
    ablation_sigma: float | None = None
    omitted: dict[str, str] = field(default_factory=dict)
    """The reason for each table, metric or method that the study omits, by name."""
