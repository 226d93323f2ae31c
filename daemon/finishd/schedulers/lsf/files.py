"""The names of an LSF job's output files."""


def output_file(name: object, suffix: str, folder: str, job: str, index: str | None) -> str | None:
    """What `bsub -o NAME` writes to, in `folder`; None where that names no place."""
    if not isinstance(name, str) or not name:
        return None
    # Given a folder, LSF names the file after the job.
    if name.endswith("/"):
        name += f"%J.%I.{suffix}" if index else f"%J.{suffix}"
    name = name.replace("%J", job).replace("%I", index or "0")
    path = name if name.startswith("/") else f"{folder.rstrip('/')}/{name}"
    return path if path.startswith("/") and "\0" not in path else None
