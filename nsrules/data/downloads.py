"""Public benchmarks by name: downloaded once from their makers' repositories, and verified."""

import csv
import os
import tarfile
from functools import cache
from pathlib import Path

from nsrules.errors import InputError
from nsrules.util.files import atomic_file
from nsrules.util.progress import log

_SPLIT_FILES = ("train.txt", "valid.txt", "test.txt")


@cache
def registry() -> dict[str, list[dict[str, str]]]:
    """By benchmark: each file's path, url and sha256."""
    sets: dict[str, list[dict[str, str]]] = {}
    with Path(__file__).with_name("downloads.tsv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            sets.setdefault(row["file"].rpartition("/")[0], []).append(row)
    return sets


def fetch(name: str) -> Path:
    """The folder of a benchmark: under NSRULES_DATA if it is there, else in the cache."""
    if "NSRULES_DATA" in os.environ and (own := Path(os.environ["NSRULES_DATA"], name)).is_dir():
        return own
    import pooch

    folder, files = Path(os.environ.get("NSRULES_CACHE") or pooch.os_cache("nsrules"), name), registry()[name]
    pooch.get_logger().setLevel("WARNING")
    for file in files:
        target, mirror = folder / Path(file["file"]).name, os.environ.get("NSRULES_MIRROR", "").rstrip("/")
        url = f"{mirror}/{file['file']}" if mirror else file["url"]
        if not target.exists():
            log.info("Downloading %s", url)
        try:
            pooch.retrieve(
                url, f"sha256:{file['sha256']}", target.name, folder, downloader=pooch.HTTPDownloader(timeout=20)
            )
            if target.suffix == ".gz":
                _unpack(target)
        except ValueError as error:
            raise InputError(
                f"{url} does not have the expected checksum, so it was not kept. Try again later."
            ) from error
        except OSError as error:
            raise InputError(
                f"Cannot download {name} ({type(error).__name__}). Put these files in {folder}: "
                + ", ".join(file["url"] for file in files)
            ) from error
    return folder


def _unpack(archive: Path) -> None:
    if all(archive.with_name(name).exists() for name in _SPLIT_FILES):
        return
    with tarfile.open(archive) as members:
        for member in members:
            if (name := Path(member.name).name) in _SPLIT_FILES and (content := members.extractfile(member)):
                with atomic_file(archive.with_name(name)) as partial:
                    partial.write_bytes(content.read())
