"""Find a working Java runtime, or install one without conda.

The planner imports this module in every workflow process, so it imports no large library.
"""

import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from xicpipe.errors import InputError

MIN_JAVA_VERSION = 8
# SPICE's jar needs the built-in JavaScript engine, and reflective access to the JDK's classes.
MAX_SPICE_JAVA_VERSION = 13
# Matches `openjdk version "25.0.3"`, and the scheme of Java 8, `java version "1.8.0_402"`.
VERSION_PATTERN = re.compile(r'^\w+ version "(?:1\.)?(\d+)', re.MULTILINE)
VERSION_TIMEOUT_SECONDS = 60


def find_java(for_spice: bool = False) -> Path | None:
    """Return the `java` on the PATH, or None if it is missing, fails to run or is unsupported.

    A launcher can exist without a runtime, as /usr/bin/java does on macOS, so this runs
    `java -version`. The result is cached until the file changes. Java 8 or later is supported,
    and 8 to 13 with `for_spice`.
    """
    executable = shutil.which("java")
    if executable is None:
        return None
    java = Path(executable).absolute()
    version = _query_java_version(java, java.stat().st_mtime_ns)
    if version is None or version < MIN_JAVA_VERSION:
        return None
    if for_spice and version > MAX_SPICE_JAVA_VERSION:
        return None
    return java


def get_installed_java_path(downloads_directory: Path) -> Path:
    """Return the path of the `java` that the rule `fetch_java` installs. It may not exist."""
    return get_java_prefix(downloads_directory) / "bin" / "java"


def get_java_prefix(downloads_directory: Path) -> Path:
    """Return the conda prefix that the rule `fetch_java` installs Java into."""
    return downloads_directory / "java"


def require_java(downloads_directory: Path, for_spice: bool = False) -> Path:
    """Return the result of `find_java`, or else the Java installed in `downloads_directory`."""
    if java := find_java(for_spice):
        return java
    installed_java = get_installed_java_path(downloads_directory)
    if installed_java.is_file():
        return installed_java.absolute()
    if for_spice:
        requirement = f"SPICE needs Java {MIN_JAVA_VERSION} to {MAX_SPICE_JAVA_VERSION}"
    else:
        requirement = f"Scoring needs Java {MIN_JAVA_VERSION} or later"
    raise InputError(
        f"{requirement}, but no such `java` runs from the PATH, and {installed_java} does not "
        "exist. Install Java 11 (conda install -c conda-forge openjdk=11), or run this in a "
        "project where a study has installed it."
    )


def install_java(environment_path: Path, prefix: Path) -> Path:
    """Install the conda environment file `environment_path` in `prefix`, and return its `java`."""
    # Only the rule `fetch_java` needs these libraries, which are slow to import.
    import asyncio

    import rattler
    import yaml
    from rattler.exceptions import GatewayError, InstallerError, SolverError

    environment = yaml.safe_load(environment_path.read_text(encoding="utf-8"))

    async def install_packages() -> None:
        records = await rattler.solve(
            environment["channels"],
            environment["dependencies"],
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix.absolute(), show_progress=False)

    try:
        asyncio.run(install_packages())
    except (GatewayError, InstallerError, SolverError) as error:
        reason = " ".join(str(error).split())
        raise InputError(
            f"Could not install Java from {environment_path} ({reason}). "
            "Check the network, or put Java 11 on the PATH."
        ) from error
    return prefix / "bin" / "java"


@cache
def _query_java_version(java: Path, mtime_ns: int) -> int | None:
    """Return the major version of `java`, or None if it does not run.

    `mtime_ns` is only part of the cache key, so that a replaced executable is queried again.
    """
    # Use a small heap, because cluster login nodes often limit a process's address space.
    command = [str(java), "-Xmx32m", "-XX:-UsePerfData", "-version"]
    try:
        process = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=VERSION_TIMEOUT_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    match = VERSION_PATTERN.search(process.stderr.decode(errors="replace"))
    return int(match[1]) if match else None
