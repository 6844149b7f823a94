"""The base class of the JSON files in a study."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from xicpipe.errors import InputError
from xicpipe.storage.atomic import write_atomically


class VersionedFile(BaseModel, frozen=True):
    """A JSON file whose subclass declares the readable versions in a literal `format` field."""

    def save_file(self, path: Path) -> None:
        """Write the fields to `path` atomically."""
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(self.model_dump_json(indent=1), encoding="utf-8")

    @classmethod
    def load_file(cls, path: Path) -> Self:
        """Read and validate `path`."""
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise InputError(
                f"{path} is corrupt, or was written by a newer xicpipe. "
                "Restore it, upgrade xicpipe, or delete it to recompute it."
            ) from None
