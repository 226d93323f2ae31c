"""What the reader processes of any stage may open."""

import glob
import os
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from finishd.files.access import Opener
from finishd.follow.pattern import Pattern
from finishd.model.ending import Scheduler

if TYPE_CHECKING:
    from finishd.config.settings import Config


class Access(msgspec.Struct, frozen=True):
    own_files: tuple[str, ...] = ()
    vouched: tuple[str, ...] = ()
    """The globs of `slurm.output`, made absolute."""

    @classmethod
    def of(cls, config: "Config") -> "Access":
        # A reader process needs none of these.
        from finishd.config.load import files_loaded, find_config
        from finishd.store.database import FILE_NAME
        from finishd.triage.llm.endpoint import KEY_FILES

        store = config.state_path / FILE_NAME
        amqp = config.amqp
        secrets = amqp.url_file, amqp.key_file, amqp.cert_file, config.web.proxy_secret_file
        keys = config.llm.api_key_file, os.environ.get("LLM_API_KEY_FILE"), *KEY_FILES
        credentials = Path(os.environ.get("CREDENTIALS_DIRECTORY", ""))
        own = [
            *(credentials / os.path.expanduser(name) for name in (*secrets, *keys) if name),  # noqa: PTH111
            *(Path(f"{store}{suffix}") for suffix in ("", "-wal", "-shm")),
            *sorted(files_loaded),
            find_config(None),
        ]
        globs = (text for name in Scheduler for text in config.of(name).output_globs)
        return cls(
            tuple(str(path.absolute()) for path in own if path), tuple(map(_absolute_glob, globs))
        )

    def opener(self) -> Opener:
        globs = list(map(Pattern, self.vouched))
        return Opener(self.own_files, lambda path: any(each.matches(path) for each in globs))


def _absolute_glob(text: str) -> str:
    """Readers have another working folder, and the name of ours may hold brackets."""
    if (pattern := Pattern(text)).named:
        return glob.escape(pattern.path)
    return os.path.normpath(Path(glob.escape(str(Path.cwd())), os.path.expanduser(text)))  # noqa: PTH111
