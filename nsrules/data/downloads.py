"""Download public benchmarks from their authors' repositories, verify their checksums, and cache them."""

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
    """Return the path, URL and SHA-256 of each file, grouped by benchmark."""
    sets: dict[str, list[dict[str, str]]] = {}
    with Path(__file__).with_name("downloads.tsv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            benchmark, _, _ = row["file"].rpartition("/")
            sets.setdefault(benchmark, []).append(row)
    return sets


def fetch(name: str) -> Path:
    """Return a benchmark's folder: from NSRULES_DATA if it is there, and otherwise downloaded into the cache."""
    if "NSRULES_DATA" in os.environ:
        own = Path(os.environ["NSRULES_DATA"], name)
        if own.is_dir():
            return own
    import pooch

    cache_folder = os.environ.get("NSRULES_CACHE") or pooch.os_cache("nsrules")
    folder = Path(cache_folder, name)
    files = registry()[name]
    try:
        for file in files:
            target = _download(file, folder)
            if target.suffix == ".gz":
                _unpack(target)
    except OSError as error:
        urls = ", ".join(file["url"] for file in files)
        raise InputError(
            f"Cannot download {name} ({type(error).__name__}). Put these files in {folder}: {urls}"
        ) from error
    return folder


def _download(file: dict[str, str], folder: Path) -> Path:
    """Fetch one file of the registry, unless the folder holds it with the right checksum."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    target = folder / Path(file["file"]).name
    mirror = os.environ.get("NSRULES_MIRROR", "").rstrip("/")
    url = f"{mirror}/{file['file']}" if mirror else file["url"]
    if not target.exists():
        log.info("Downloading %s", url)
    downloader = pooch.HTTPDownloader(timeout=20)
    try:
        pooch.retrieve(url, f"sha256:{file['sha256']}", target.name, folder, downloader=downloader)
    except ValueError as error:
        raise InputError(f"{url} does not have the expected checksum, so it was not kept. Try again later.") from error
    return target


def _unpack(archive: Path) -> None:
    """Extract the split files from any depth of an archive into the archive's folder."""
    if all(archive.with_name(name).exists() for name in _SPLIT_FILES):
        return
    with tarfile.open(archive) as members:
        for member in members:
            name = Path(member.name).name
            content = members.extractfile(member) if name in _SPLIT_FILES else None
            if content is not None:
                with atomic_file(archive.with_name(name)) as partial:
                    partial.write_bytes(content.read())
