"""A Posterior as one `.npz` archive of plain arrays. docs/results.md describes the format."""

import contextlib
import json
import math
import os
import re
import stat
import uuid
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from posteriori._analysis.prior_probes import with_records
from posteriori._base.diagnostic import Diagnostic
from posteriori._base.errors import TargetError
from posteriori._base.estimate import Estimate
from posteriori._base.types import Array
from posteriori._estimation.chains import Chained, IndependentChains
from posteriori._estimation.designs import Deterministic, Enumerated, Independent, Replicated
from posteriori._estimation.prior_record import PriorRecord
from posteriori._estimation.quantities import Names, left_out_notes
from posteriori._estimation.sample_table import InterpolatedSample, SampleTable
from posteriori._estimation.solution import Solution
from posteriori._estimation.weighted_sample import Design, WeightedSample
from posteriori._model.annotations import Annotations
from posteriori._space.fixed import is_plain
from posteriori._space.space import Layout

FORMAT = "posteriori.Posterior"
VERSION = 2
# Files are written uncompressed, and compressing one afterwards gains far less than this factor.
MOST_EXPANSION = 200
# Every key and name of the format is written out in this module, so that none follows a rename.
DESIGNS: dict[str, tuple[type[Design], tuple[str, ...]]] = {
    "Independent": (Independent, ("count",)),
    "Replicated": (Replicated, ("edges",)),
    "Chained": (Chained, ("steps", "chains")),
    "IndependentChains": (IndependentChains, ("steps", "chains")),
    "Deterministic": (Deterministic, ()),
    "Enumerated": (Enumerated, ()),
}
PRIOR_KEYS = ("dim", "domain", "bounds", "reach", "patchy")
DIAGNOSTIC_KEYS = ("cause", "remedy", "fault", "code")
ANNOTATION_KEYS = ("dims", "coords", "observed", "terms")


class FileFormatError(TargetError):
    """A file is damaged, is not a saved Posterior, or is in a newer format."""


def save(solution: Solution, path: str | os.PathLike[str]) -> None:
    """Write the archive. Whatever was at the path stays until the new file is whole."""
    arrays: dict[str, Any] = {}
    header = json.dumps(_packed(_contents(with_records(solution)), "", arrays))
    destination = Path(path).expanduser().resolve()
    partial = destination.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with _created(partial, in_place_of=destination) as file:
            np.savez(file, format=FORMAT, format_version=VERSION, header=header.encode(), **arrays)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(destination)
    except OSError as error:
        error.filename, error.filename2 = os.fspath(path), None
        raise
    finally:
        partial.unlink(missing_ok=True)


def _created(path: Path, in_place_of: Path) -> IO[bytes]:
    """A new file that nobody can read who could not read the one that it will replace."""
    if not in_place_of.is_file():
        return path.open("xb")
    old = in_place_of.stat()
    file = open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    with contextlib.suppress(OSError):  # Some file systems have neither groups nor modes.
        if path.stat().st_gid != old.st_gid:
            os.chown(path, -1, old.st_gid)
        path.chmod(stat.S_IMODE(old.st_mode))
    return file


def read(path: str | os.PathLike[str]) -> Solution:
    """The contents of an archive. No code in it is ever run."""
    with Path(path).expanduser().open("rb") as file:
        try:
            return _read(file, os.fspath(path))
        except FileFormatError, MemoryError:
            raise
        except Exception as error:  # Damage shows as almost any error from zipfile, NumPy or json.
            raise FileFormatError(
                f"{os.fspath(path)} is damaged, and cannot be read as a saved Posterior: {error!r}"
            ) from error


def _read(file: IO[bytes], path: str) -> Solution:
    foreign = FileFormatError(f"{path} is not a Posterior that posteriori saved.")
    if file.read(2) != b"PK":
        raise FileFormatError(f"{path} is damaged, or is not a Posterior that posteriori saved.")
    with zipfile.ZipFile(file) as archive:
        if "format.npy" not in archive.namelist():
            raise foreign
        _check_sizes(archive, os.fstat(file.fileno()).st_size)
        # NumPy reads only as far as an array's own header says, which can skip the checksum.
        if (member := archive.testzip()) is not None:
            raise ValueError(f"{member} fails its checksum")
    file.seek(0)
    with np.load(file, allow_pickle=False) as arrays:
        if arrays["format"].tolist() != FORMAT:
            raise foreign
        if (version := int(arrays["format_version"])) > VERSION:
            raise FileFormatError(
                f"{path} is in format version {version}, which is newer than this release reads "
                f"(up to {VERSION}). Upgrade posteriori."
            )
        if version < 1:
            raise ValueError(f"there is no format version {version}")
        return _solution(_unpacked(json.loads(arrays["header"].item()), arrays))


def _check_sizes(archive: zipfile.ZipFile, file_size: int) -> None:
    """NumPy allocates what an array's header declares, before it reads any of it."""
    members = archive.infolist()
    if (total := sum(member.file_size for member in members)) > MOST_EXPANSION * file_size:
        raise ValueError(f"it declares {total:,} bytes, and has {file_size:,}")
    for member in members:
        with archive.open(member) as stream:
            short = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if short else npy.read_array_header_2_0
            shape, _, dtype = read_header(stream)
        if math.prod(shape) * max(dtype.itemsize, 1) > member.file_size:
            raise ValueError(f"{member.filename} declares the shape {shape}, and does not hold it")


def _contents(solution: Solution) -> dict[str, Any]:
    names, evidence, records = solution.names, solution.log_evidence, solution.prior_records
    masks = {
        name: np.ma.getmaskarray(value)
        for name, value in names.fixed.items()
        if type(value) is np.ma.MaskedArray and is_plain(value.data)
    }
    fixed = {name: value for name, value in names.fixed.items() if is_plain(value) or name in masks}
    return {
        "shapes": names.layout.shapes,
        "integers": sorted(names.integers),
        "parameters": names.parameters,
        "fixed": {name: np.ma.getdata(v) if name in masks else v for name, v in fixed.items()},
        "masks": masks,
        "unsaved": [*names.unsaved, *(name for name in names.fixed if name not in fixed)],
        "circles": [[row, *ends] for row, ends in names.circles.items()],
        "generated": names.has_generated,
        "anonymous": names.anonymous,
        "constants": names.constants,
        "poles": sorted(names.poles),
        "proper": solution.proper,
        "normalised": solution.normalised,
        "sheet": _table_contents(solution.samples),
        "filling": solution.interpolation and _table_contents(solution.interpolation.samples),
        "priors": records
        and {name: _fields(record, PRIOR_KEYS) for name, record in records.items()},
        "log_evidence": evidence and [evidence.value, evidence.error],
        "diagnostics": [
            _fields(diagnostic, DIAGNOSTIC_KEYS) for diagnostic in solution.diagnostics
        ],
        "details": solution.details,
        "evaluations": solution.evaluations,
        "tol": solution.tol,
        "modes": solution.modes,
        "means": solution.means,
        "search": solution.search,
        "annotations": _fields(solution.annotations, ANNOTATION_KEYS),
    }


def _solution(saved: Mapping[str, Any]) -> Solution:
    circles = {row: (lower, upper) for row, lower, upper in saved["circles"]}
    layout, records = Layout(saved["shapes"], saved.get("integers", ())), saved["priors"]
    masked = {
        name: np.ma.MaskedArray(saved["fixed"][name], mask)
        for name, mask in saved.get("masks", {}).items()
    }
    names = Names(
        layout,
        saved["parameters"],
        saved["fixed"] | masked,
        circles,
        saved["anonymous"],
        list(saved["constants"]),
        frozenset(saved["poles"]),
        saved.get("unsaved", ()),
        saved.get("generated", False),
        left_out_notes(saved["details"]),
    )
    return Solution(
        samples=_sample_table(saved["sheet"], names, bool(records)),
        names=names,
        interpolation=saved["filling"]
        and InterpolatedSample(None, _sample_table(saved["filling"], names, bool(records))),
        prior_records=records and {name: PriorRecord(**record) for name, record in records.items()},
        log_evidence=saved["log_evidence"] and Estimate(*saved["log_evidence"]),
        diagnostics=[Diagnostic(**diagnostic) for diagnostic in saved["diagnostics"]],
        proper=saved["proper"],
        normalised=saved["normalised"],
        details=saved["details"],
        evaluations=saved["evaluations"],
        tol=saved["tol"],
        modes=saved.get("modes"),
        means=saved.get("means"),
        search=saved.get("search", ""),
        annotations=Annotations(**saved.get("annotations", {})),
    )


def _fields(record: object, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: getattr(record, key) for key in keys}


def _table_contents(samples: SampleTable) -> dict[str, Any]:
    weighted = samples.weighted
    kind = next(name for name, (design, _) in DESIGNS.items() if type(weighted.design) is design)
    return {
        "cloud": {
            "table": weighted.table,
            "weights": weighted.weights,
            "design": _fields(weighted.design, DESIGNS[kind][1]),
            "rivals": weighted.embedded,
            "noise": weighted.noise,
        },
        "points": samples.points,
        "derived": samples.derived,
        "log_priors": samples.log_priors,
        "design": kind,
    }


def _sample_table(saved: Mapping[str, Any], names: Names, has_priors: bool) -> SampleTable:
    stored = saved["cloud"]
    design = DESIGNS[saved["design"]][0](**stored["design"])
    weighted = WeightedSample(
        stored["table"], stored["weights"], design, stored["rivals"], stored["noise"]
    )
    samples = SampleTable(weighted, saved["points"], saved["derived"], saved["log_priors"])
    count = len(samples.points)
    if (
        weighted.weights.shape != (count,)
        or samples.table.shape != (names.layout.size, count)
        or (has_priors and np.shape(saved["log_priors"]) != (len(names.fitted.shapes), count))
    ):
        raise ValueError("its arrays differ in shape")
    weights = weighted.weights
    normalised = weights.min() >= 0 and math.isclose(weights.sum(), 1)
    if not (normalised and weighted.evidence_error() >= 0):
        raise ValueError("its weights do not sum to one")
    return samples


def _packed(value: Any, place: str, arrays: dict[str, Array]) -> Any:
    """A value as JSON, whose arrays are put in `arrays`. What JSON cannot hold becomes text."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        arrays[key := f"{len(arrays)}_{place if place.isidentifier() else 'array'}"] = value
        return {"$array": key}
    if isinstance(value, Estimate):
        return {"$estimate": _packed([value.value, value.error], place, arrays)}
    if isinstance(value, Mapping):
        # Doubling a leading dollar keeps a user's name from passing for one of the tags above.
        return {
            re.sub(r"^\$", "$$", str(key)): _packed(item, str(key), arrays)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_packed(item, place, arrays) for item in value]
    return value if isinstance(value, str | int | float | None) else repr(value)


def _unpacked(value: Any, arrays: Mapping[str, Array]) -> Any:
    if isinstance(value, list):
        return tuple(_unpacked(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if "$array" in value:
        return arrays[value["$array"]]
    if "$estimate" in value:
        return Estimate(*_unpacked(value["$estimate"], arrays))
    return {key.removeprefix("$"): _unpacked(item, arrays) for key, item in value.items()}
