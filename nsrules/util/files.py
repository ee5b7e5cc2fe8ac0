"""Writing files and folders atomically, and without overwriting the user's work.

`atomic_file` and `atomic_folder` make a write atomic. `output_file` and `output_folder` add overwrite protection, for
paths that a user gives with `--out`: they record the checksums of what they wrote in a hidden file beside it,
`.NAME.nsrules`, and replace nothing that differs from those unless forced. The output itself contains no marker.
"""

import hashlib
import itertools
import json
import os
import shutil
import signal
import tempfile
import threading
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from nsrules.errors import InputError
from nsrules.util.progress import log

PathLike = str | os.PathLike[str]

_SYSTEM_FILES = (".ds_store", "thumbs.db", "desktop.ini")


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a new file with the same suffix, which takes the place of `path` if the block ends without an error."""
    partial = path.with_name(f".nsrules-{_random_id()}{path.suffix.lower()}")
    partial.touch()
    try:
        yield partial
        _flush_to_disk(partial)
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(folder: Path, outdated: Collection[str] = ()) -> Iterator[Path]:
    """Yield a new, empty folder, which takes the place of `folder` if the block ends without an error.

    The old folder's files move into the new one, unless the new one has a file of that name, or `outdated` lists
    their path within the folder.
    """
    new = folder.with_name(f".nsrules-{_random_id()}")
    new.mkdir(parents=True)
    try:
        yield new
        for path in _files_in(new):
            _flush_to_disk(path)
        if folder.exists():
            _swap(new, folder, outdated)
        else:
            new.rename(folder)
    finally:
        shutil.rmtree(new, ignore_errors=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait until no other process or thread holds the lock of `path`, and hold it for the block.

    The lock is a hidden file beside `path`. If a killed process leaves it behind, it blocks nobody.
    """
    from filelock import FileLock  # slow to import, and only saving needs it

    lock_file = path.with_name(f".{path.name}.nsrules-lock")
    with FileLock(lock_file):
        try:
            yield
        finally:
            # This is safe while the lock is held: filelock tries again if the file that it locked has been deleted.
            with suppress(PermissionError):  # Windows cannot delete an open file
                lock_file.unlink(missing_ok=True)


def _random_id() -> str:
    return uuid.uuid4().hex[:8]


def is_system_file(path: Path) -> bool:
    """Return whether macOS or Windows creates a file of this name automatically."""
    return path.name.lower() in _SYSTEM_FILES or path.name.startswith("._")


def _files_in(folder: Path) -> Iterator[Path]:
    return (path for path in folder.rglob("*") if not path.is_dir() and not is_system_file(path))


def _flush_to_disk(path: Path) -> None:
    """Without this, a power cut soon after the rename could leave an empty file under the final name."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _swap(new: Path, folder: Path, outdated: Collection[str]) -> None:
    """Exchange the folders by two renames, and undo them after an error or a Ctrl-C."""
    old = folder.with_name(f"{folder.name}.old-{_random_id()}")
    shutil.copymode(folder, new)
    try:
        folder.rename(old)
        new.rename(folder)
    except BaseException:
        if not new.exists():
            folder.rename(new)
        if old.exists():
            old.rename(folder)
        raise
    with _ignoring_ctrl_c():
        try:
            _move_remaining_files(old, folder, {old / name for name in outdated})
        except OSError as error:
            log.warning("Some earlier files of %s stay in %s: %s.", folder, old, error.strerror or error)


def _move_remaining_files(old: Path, new: Path, outdated: set[Path]) -> None:
    """Move the files of `old` into `new`, and remove `old`. Files that are `outdated` or exist in `new` are deleted."""
    for entry in list(old.iterdir()):
        target = new / entry.name
        is_folder = entry.is_dir() and not entry.is_symlink()
        if is_folder and (target.is_dir() or any(entry in path.parents for path in outdated)):
            _move_remaining_files(entry, target, outdated)
        elif entry in outdated or target.exists():
            entry.unlink()
        else:
            new.mkdir(parents=True, exist_ok=True)
            entry.rename(target)
    old.rmdir()


@contextmanager
def _ignoring_ctrl_c() -> Iterator[None]:
    """Ignore Ctrl-C during a few quick steps that must not be left half done. Only the main thread receives it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


@contextmanager
def explaining_write_errors(out: PathLike) -> Iterator[None]:
    """Turn an `OSError` into an `InputError` that names `out`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror or error}.") from error


def is_vacant(path: Path) -> bool:
    """Return whether `path` is missing, an empty file or an empty folder, so that writing there loses nothing."""
    if path.is_dir():
        return all(map(is_system_file, path.iterdir()))
    return not path.exists() or path.stat().st_size == 0


def unused_name(path: Path, word: str, suffix: str = "") -> Path:
    """Find the first of PATH.WORD, PATH.WORD-2 and so on that does not exist. A given `suffix` stays at the end."""
    stem = path.name.removesuffix(suffix)
    endings = itertools.chain([word], (f"{word}-{number}" for number in itertools.count(2)))
    candidates = (path.with_name(f"{stem}.{ending}{suffix}") for ending in endings)
    return next(candidate for candidate in candidates if not os.path.lexists(candidate))


def _check_writable(out: PathLike, path: Path, parent: Path) -> None:
    """Try to make a file in `parent`, since permissions alone do not tell whether that works."""
    tempfile.TemporaryFile(dir=parent).close()
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"Cannot write {out}: it is read-only.")


def writable_folder(out: PathLike) -> Path:
    """Resolve `out`, and raise unless `atomic_folder` could write there. The folder's contents are not checked."""
    with explaining_write_errors(out):
        folder = Path(os.path.realpath(Path(out).expanduser()))
        if Path.cwd().is_relative_to(folder):
            raise InputError(f"{out} is the working folder, which cannot be replaced. Name a folder inside it.")
        if os.path.ismount(folder):
            raise InputError(f"{out} is a mount point, which cannot be replaced. Name a folder inside it.")
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{out} is a file, not a folder, so it is left alone. Choose another name.")
        nearest_parent = next(parent for parent in folder.parents if parent.exists())
        _check_writable(out, folder, nearest_parent)
    return folder


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _checksum_file(output: Path) -> Path:
    return output.with_name(f".{output.name}.nsrules")


def _recorded_checksums(output: Path) -> dict[str, str]:
    """Return the checksums of the files last written as `output`, by name, or {} if there is no valid record."""
    try:
        return dict(json.loads(_checksum_file(output).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError, RecursionError):
        return {}


def _record_checksums(output: Path, checksums: dict[str, str]) -> None:
    with atomic_file(_checksum_file(output)) as partial:
        partial.write_text(json.dumps(checksums, indent=1) + "\n", encoding="utf-8")


def _reason_to_refuse(path: Path, recorded_checksum: str | None) -> str | None:
    """Return why this file must not be replaced, or None if it is unchanged since nsrules wrote it."""
    if recorded_checksum is None:
        return "is not known to be an earlier result of nsrules"
    if _checksum(path) != recorded_checksum:
        return "has changed since nsrules wrote it"
    return None


def check_output_file(out: PathLike, suffixes: Sequence[str], force: bool) -> Path:
    """Resolve `out`, and raise if `output_file` would. This is cheap, so call it before any long work."""
    with explaining_write_errors(out):
        path = Path(os.path.realpath(Path(out).expanduser()))
        if path.suffix.lower() not in suffixes:
            raise InputError(f"Cannot tell the format of {out}. End its name in {', '.join(suffixes)}.")
        if path.exists() and not path.is_file():
            raise InputError(f"Cannot write {out}: it exists and is not an ordinary file.")
        _check_writable(out, path, path.parent)
        recorded = _recorded_checksums(path)
        if force or is_vacant(path):
            return path
        reason = _reason_to_refuse(path, recorded.get(path.name))
    if reason:
        raise InputError(f"{out} {reason}, so it is left alone. Choose another name, or replace it with --force.")
    return path


@contextmanager
def output_file(out: PathLike, suffixes: Sequence[str], force: bool) -> Iterator[Path]:
    """Yield a file to fill, which becomes `out`. The name must end in one of the `suffixes`.

    Someone may edit `out` while the block runs. Then the result is kept under another name, which the error gives.
    """
    path = check_output_file(out, suffixes, force)
    with explaining_write_errors(out):
        with atomic_file(path) as partial:
            yield partial
            checksum = _checksum(partial)
            try:
                check_output_file(out, suffixes, force)
            except InputError as refusal:
                kept = partial.rename(unused_name(path, "new", path.suffix))
                raise InputError(f"{refusal} This run's result is in {kept}.") from refusal
        _record_checksums(path, {path.name: checksum})


def check_output_folder(out: PathLike, force: bool) -> Path:
    """Resolve `out`, and raise if `output_folder` would. This is cheap, so call it before any long work."""
    folder = writable_folder(out)
    with explaining_write_errors(out):
        recorded = _recorded_checksums(folder)
        if force or is_vacant(folder):
            return folder
        for path in _files_in(folder):
            name = path.relative_to(folder).as_posix()
            reason = _reason_to_refuse(path, recorded.get(name))
            if reason:
                raise InputError(
                    f"{out} is not empty, and its {name} {reason}, so it is left alone. "
                    "Choose another folder, or write into it with --force."
                )
    return folder


@contextmanager
def output_folder(out: PathLike, force: bool) -> Iterator[Path]:
    """Yield a folder to fill, which becomes `out`.

    The files of an earlier result are deleted. With `force`, other files are kept unless a new one has their name.
    """
    folder = check_output_folder(out, force)
    with explaining_write_errors(out):
        with atomic_folder(folder, outdated=_recorded_checksums(folder)) as new:
            yield new
            checksums = {path.relative_to(new).as_posix(): _checksum(path) for path in _files_in(new)}
            check_output_folder(out, force)
        _record_checksums(folder, checksums)
