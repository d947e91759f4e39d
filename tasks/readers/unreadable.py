"""Says why a file that no reader recognises was not read, and what to do about it."""

from .content import Head

_EXPORTS = {
    ".nsys-rep": "an Nsight Systems report is a closed format: export it with `nsys export --type sqlite FILE`",
    ".qdrep": "an Nsight Systems report is a closed format: export it with `nsys export --type sqlite FILE`",
    ".ncu-rep": "an Nsight Compute report is a closed format: export it with `ncu --import FILE --csv --page raw`",
}
_SIGNATURES = {
    b"NVIDIA Tegra Profiler Report": _EXPORTS[".nsys-rep"],
    b"NVR\0": _EXPORTS[".ncu-rep"],
    b"PK\x03\x04": "a workbook, a checkpoint or a nested archive: save a sheet as CSV, and name an archive `*.zip`",
    b"BZh": "compressed with bzip2: use gzip or zstd",
    b"\xfd7zXZ": "compressed with xz: use gzip or zstd",
    b"\x1f\x8b": "compressed twice: inflate it once",
    b"SQLite format 3": "a SQLite database, but neither an Nsight Systems export nor rocprofv3's output",
}


def is_nsys_report(head: Head, name: str) -> bool:
    return why_unrecognised(head, name) == _EXPORTS[".nsys-rep"]


def why_unrecognised(head: Head, name: str) -> str:
    for signature, cause in _SIGNATURES.items():
        if head.data.startswith(signature):
            return cause
    if head.data[257:262] == b"ustar":
        return "an archive inside an archive: unpack the outer one"
    if "\0" in head.opening:
        closed = (cure for extension, cure in _EXPORTS.items() if extension in name.lower())
        return next(closed, "binary data of no known format (if it is UTF-16 text, save it with a BOM or as UTF-8)")
    if head.opening.startswith("{"):
        return "JSON of no known profiler"
    return "text that holds no known profiler's output in its first 4 MiB"
